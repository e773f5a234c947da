package efacard

const (
	barRegisters = 0
	barSendRings = 2
	barDoorbells = 4

	msixVectors = 4
	msixTable   = 0x2000 // in barRegisters
	msixPending = 0x3000

	capMSIX    = 0x40
	capExpress = 0x50

	msixControl, msixEnabled, msixMasked = capMSIX + 3, 0x80, 0x40
)

// QEMU's proxy knows 32-bit BARs only.
var barSizes = [6]uint32{barRegisters: 0x4000, barSendRings: maxQP * sendRingBytes, barDoorbells: 1 << 20}

// function is a PCI function's configuration space, BAR decoding and MSI-X.
type function struct {
	card             *Card
	config, writable [256]byte
	table            [msixVectors * 16]byte
	pending          [msixVectors]bool
}

func newFunction(c *Card) *function {
	f := &function{card: c}
	const vendor, id = uint16(0x1d0f), uint16(0xefa1)
	const hasCapabilities, ethernetClass = uint16(0x10), uint32(0x02000000)
	copy(f.config[:], pack(vendor, id, uint16(0), hasCapabilities, ethernetClass))
	copy(f.config[0x2c:], pack(vendor, id))
	f.config[0x34] = capMSIX
	copy(f.config[capMSIX:], pack(uint8(0x11), uint8(capExpress), uint16(msixVectors-1), uint32(msixTable), uint32(msixPending)))
	copy(f.config[capExpress:], pack(uint8(0x10), uint8(0), uint16(2)))

	le.PutUint16(f.writable[0x04:], 0x0546) // command
	for bar, size := range barSizes {
		le.PutUint32(f.writable[0x10+4*bar:], -size)
	}
	f.writable[msixControl] = msixEnabled | msixMasked
	le.PutUint16(f.writable[capExpress+8:], 0x7fff)
	for vector := range msixVectors {
		f.table[vector*16+12] = 1 // masked
	}
	return f
}

func (f *function) readConfig(offset, n int) uint64 {
	if offset+n > len(f.config) {
		return 0
	}
	return number(f.config[offset:][:n])
}

func (f *function) writeConfig(offset, n int, value uint32) {
	for i := offset; i < min(offset+n, len(f.config)); i++ {
		f.config[i] = f.config[i]&^f.writable[i] | byte(value)&f.writable[i]
		value >>= 8
	}
	f.flushInterrupts()
}

// decode turns the absolute address that QEMU sends into a BAR and an offset.
func (f *function) decode(address uint64) (bar int, offset uint32) {
	for bar, size := range barSizes {
		if offset := uint32(address) - le.Uint32(f.config[0x10+4*bar:]); offset < size {
			return bar, offset
		}
	}
	return -1, 0
}

func inTable(bar int, offset uint32) bool {
	return bar == barRegisters && offset-msixTable < msixVectors*16
}

// readMemory serves only the MSI-X table: the driver never reads a BAR.
func (f *function) readMemory(address uint64, n int) uint64 {
	if bar, offset := f.decode(address); inTable(bar, offset) {
		return number(f.table[offset-msixTable:][:n])
	}
	return 0
}

func (f *function) writeMemory(address uint64, data []byte) {
	if bar, offset := f.decode(address); inTable(bar, offset) {
		copy(f.table[offset-msixTable:], data)
		f.flushInterrupts()
	} else {
		f.card.write(bar, offset, data)
	}
}

func (f *function) interrupt(vector int) {
	f.pending[vector] = true
	f.flushInterrupts()
}

func (f *function) flushInterrupts() {
	if f.config[msixControl]&(msixEnabled|msixMasked) != msixEnabled {
		return
	}
	for vector, pending := range f.pending {
		if entry := f.table[vector*16:]; pending && entry[12]&1 == 0 {
			f.pending[vector] = false
			f.card.guest.raise(interrupt{le.Uint64(entry), le.Uint32(entry[8:])})
		}
	}
}
