package health

import (
	"cmp"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api/selection"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/host/slow"
)

const (
	// beatsPerSample makes a sample of a link's counters every 30 s. Each read is a command to the card.
	beatsPerSample = 10
	// efaRest is the number of samples that pass over an EFA that has never sent a packet again, or has no such counter.
	efaRest = 9
	// A link is degraded after badSamples in a row, since one that trains again gives a single burst. For symbol
	// errors that is 120 an hour or more. It is sound again after goodSamples in a row.
	badSamples, goodSamples = 3, 20
	// Congestion causes some retransmissions. A sample is bad if it has leastRetransmissions, and at least one
	// for every packetsPerRetransmission that were sent.
	leastRetransmissions, packetsPerRetransmission = 100, 100
	// lookTwice is the pause between the two samples of a command that looks at a host once.
	lookTwice = time.Second
)

// linkCounters is a sample of a card's first active port. A counter that it lacks is 0.
type linkCounters struct{ symbolErrors, retransmissions, sent uint64 }

func readLinkCounters(fsys fs.FS, d *device.Device) (c linkCounters) {
	port := d.Ports[max(0, slices.IndexFunc(d.Ports, device.Port.Active))]
	read := func(name string) uint64 {
		value, _ := strconv.ParseUint(hostfs.Optional(fsys, fmt.Sprintf("%s/ports/%d/%s", d.SysPath[1:], port.Number, name)), 10, 64)
		return value
	}
	sent := "counters/port_xmit_packets"
	switch d.Type {
	case device.InfiniBand:
		c.symbolErrors = read("counters/symbol_error")
	case device.RoCE:
		// These are mlx5's counts of the gaps that a peer reported, and of retransmissions after a time-out.
		c.retransmissions = read("hw_counters/packet_seq_err") + read("hw_counters/roce_adp_retrans")
	case device.EFA:
		c.retransmissions, sent = read("hw_counters/retrans_pkts"), "hw_counters/tx_pkts"
	}
	if c.retransmissions > 0 {
		c.sent = read(sent)
	}
	return c
}

// since returns what is wrong with the link between two samples, or "". A counter that falls has been reset.
func (c linkCounters) since(before linkCounters) string {
	again := c.retransmissions - min(c.retransmissions, before.retransmissions)
	switch {
	case c.symbolErrors == math.MaxUint16:
		return "its count of symbol errors has stopped at its maximum"
	case c.symbolErrors > before.symbolErrors:
		return "its symbol errors are rising"
	case again >= leastRetransmissions && c.sent > before.sent && again >= (c.sent-before.sent)/packetsPerRetransmission:
		return "it sends 1% or more of its packets again"
	}
	return ""
}

// linkTrend follows one card's samples.
type linkTrend struct {
	last      *linkCounters
	bad, good int
	// rest is the number of samples yet to pass the card over. It belongs to the card's one running sample.
	rest int
	// verdict is "" for a sound link.
	verdict string
}

func (t *linkTrend) observe(now linkCounters) {
	reason := now.since(*cmp.Or(t.last, &now))
	t.last = &now
	if reason == "" {
		t.bad, t.good = 0, t.good+1
	} else {
		t.bad, t.good = t.bad+1, 0
	}
	switch {
	case t.bad >= badSamples:
		t.verdict = reason
	case t.good >= goodSamples:
		t.verdict = ""
	}
}

// sampleLinks reads the cards in turn. One that hangs holds up the rest until the next sample, which passes it over.
func (p *Probe) sampleLinks(devices []device.Device) {
	for i := range devices {
		d := &devices[i]
		if d.Type == device.Neuron || !d.Up() {
			continue
		}
		p.samples.Do(d.Name, func() struct{} {
			c := p.card(d.Name)
			if c.link.rest > 0 {
				c.link.rest--
				return struct{}{}
			}
			now := readLinkCounters(p.host.FS(), d)
			if d.Type == device.EFA && now.retransmissions == 0 && c.link.verdict == "" {
				c.link.rest = efaRest
			}
			p.update(c, func() { c.link.observe(now) })
			return struct{}{}
		})
	}
}

// FindDegraded says why cards that are up are slow, by name, for a command that looks at a host once.
// It takes a second longer if a card has ever counted an error.
func FindDegraded(fsys fs.FS, devices []device.Device, pools selection.Pools) map[string]string {
	reasons := slowCards(devices, pools)
	var reads slow.Reads[string]
	pending := map[string]*slow.Read[string]{}
	for i := range devices {
		d := &devices[i]
		if d.Type == device.Neuron || !d.Up() || reasons[d.Name] != "" {
			continue
		}
		pending[d.Name] = reads.Start(d.Name, func() string {
			before := readLinkCounters(fsys, d)
			if before == (linkCounters{}) {
				return ""
			}
			time.Sleep(lookTwice)
			return readLinkCounters(fsys, d).since(before)
		})
	}
	for name, read := range pending {
		if reason, _ := read.Within(answerWait); reason != "" {
			reasons[name] = reason
		}
	}
	return reasons
}
