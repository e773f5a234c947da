package efacard

// What the card says of itself.
const (
	maxQP, maxCQ, maxPD, maxAH, maxMR = 64, 128, 256, 1024, 262144

	sendDepth     = 4096
	sendRingBytes = sendDepth * sendEntryBytes
	mtu           = 8928
	maxRDMA       = 1 << 30

	capRead, capRNRRetry, capWrite = 1, 2, 8
)

const (
	featureDevice = iota + 1
	featureEvents
	featureNetwork
	featureQueues
	featureHints
	featureHostInfo
	featureEventQueues
)

// groupKeepAlive is the number of one group of events. The driver asks for groups by their bits.
const groupKeepAlive = 4

// feature answers the driver's question about one of the card's features.
func (c *Card) feature(id byte) ([]byte, adminStatus) {
	const allFeatures, pageSizes, eventGroups = 0xfe, 0xfffff000, 0x1e
	switch id {
	case featureDevice:
		caps := uint32(capRNRRetry)
		if !c.noRDMA {
			caps |= capRead | capWrite
		}
		return pack(struct {
			features, pageSizes         uint64
			firmware, adminAPI, version uint32
			doorbellBAR                 uint16
			physicalBits, virtualBits   uint8
			caps, maxRDMA               uint32
			guid                        [8]byte
		}{allFeatures, pageSizes, 0, 1, 0, barDoorbells, 48, 57, caps, maxRDMA, [8]byte(c.gid[8:])}), adminOK
	case featureQueues:
		return pack(struct {
			qps, sendDepth, inline, recvDepth, cqs, cqDepth uint32
			subCQs, minSendDepth, sendSGEs, recvSGEs        uint16
			mrs, mrPages, pds, ahs, sendRingBytes           uint32
			rdmaSGEs, sendBatch                             uint16
		}{maxQP, sendDepth, 32, 32768, maxCQ, 32768, 1, 32, 2, 3, maxMR, 1 << 24, maxPD, maxAH, sendRingBytes, 1, 0}), adminOK
	case featureNetwork:
		return pack(c.gid, uint32(mtu)), adminOK
	case featureEvents:
		return pack(uint32(eventGroups), uint32(0)), adminOK
	case featureEventQueues:
		return pack(uint32(msixVectors-1), uint32(1024), uint32(1)), adminOK
	case featureHints:
		return nil, adminOK // Zeros keep the driver's own time-outs.
	}
	return nil, adminUnsupported
}
