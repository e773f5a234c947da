package health

import (
	"slices"
	"time"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/slow"
)

// LostCommands is the EFA counter of commands that the card never answered. An
// EFA's port is always ACTIVE, so this is its only sign of trouble.
//
// At the first such command the kernel closes the card's admin queue, without
// which no program can open the device. Only binding the driver again opens the
// queue, and that also resets the counter.
const LostCommands = "no_completion_cmds"

// counterTimeout is as long as discovery waits for a card.
const counterTimeout = 5 * time.Second

// Fault is what a [Probe] finds wrong with a card. It is zero for a sound one.
type Fault struct{ Code, Reason string }

// Probe looks for EFAs that the kernel has given up on. Discovery reads no
// counters, so to it they look sound. The zero value is ready.
type Probe struct{ reads slow.Reads[[]device.Counter] }

// Run asks the EFAs among devices side by side, and returns the results by name.
// It leaves out a card that shows no such counter.
func (p *Probe) Run(host *device.Host, devices []device.Device) map[string]Fault {
	reads := map[string]*slow.Read[[]device.Counter]{}
	for _, d := range devices {
		if d.Type == device.EFA {
			reads[d.Name] = p.reads.Start(d.Name, func() []device.Counter {
				return host.Counters(d, func(name string) bool { return name == LostCommands })
			})
		}
	}
	results := map[string]Fault{}
	for name, read := range reads {
		counters, answered := read.Within(counterTimeout)
		switch {
		case !answered:
			results[name] = Fault{string(device.Unreadable), "its counters did not answer within " + counterTimeout.String()}
		case slices.ContainsFunc(counters, func(c device.Counter) bool { return c.Value > 0 }):
			results[name] = Fault{Unresponsive, "it left a command unanswered, so the kernel lets no program open it (" + LostCommands + " is above 0)"}
		case len(counters) > 0:
			results[name] = Fault{}
		}
	}
	return results
}
