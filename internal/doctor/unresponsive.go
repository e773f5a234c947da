package doctor

import (
	"slices"
	"time"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/slow"
	"github.com/fabricwire/fabricwire/internal/node/health"
)

// UnresponsiveFix is the cure for [health.Unresponsive].
const UnresponsiveFix = "Look for the card's errors in `dmesg`; bind the efa driver to it again, or reboot or replace the node."

// counterTimeout is as long as discovery waits for a card.
const counterTimeout = 5 * time.Second

// skipUnresponsive returns s with the EFAs that the kernel has given up on among
// the skipped devices. Discovery reads no counters, so to it they look sound.
func skipUnresponsive(host *device.Host, s device.Snapshot) device.Snapshot {
	var reads slow.Reads[bool]
	lost := map[string]*slow.Read[bool]{}
	for _, d := range s.Devices {
		if d.Type == device.EFA {
			lost[d.Name] = reads.Start(d.Name, func() bool {
				counters := host.Counters(d, func(name string) bool { return name == health.LostCommands })
				return slices.ContainsFunc(counters, func(c device.Counter) bool { return c.Value > 0 })
			})
		}
	}
	s.Skipped = slices.Clone(s.Skipped)
	s.Devices = slices.DeleteFunc(slices.Clone(s.Devices), func(d device.Device) bool {
		if lost[d.Name] == nil {
			return false
		}
		skipped := device.Skipped{Name: d.Name, Type: d.Type, IBName: d.IBName, PCI: d.PCI}
		switch dead, answered := lost[d.Name].Within(counterTimeout); {
		case !answered:
			skipped.Code, skipped.Reason = device.Unreadable, "its counters did not answer within "+counterTimeout.String()
		case dead:
			skipped.Code, skipped.Reason = health.Unresponsive, "it left a command unanswered, so the kernel lets no program open it"
		default:
			return false
		}
		s.Skipped = append(s.Skipped, skipped)
		return true
	})
	return s
}
