package health

import (
	"maps"
	"slices"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/slow"
)

// Usable returns s with the dead cards among the skipped devices.
func Usable(s device.Snapshot, faults map[string]Fault) device.Snapshot {
	if len(faults) == 0 {
		return s
	}
	s.Skipped = slices.Clone(s.Skipped)
	s.Devices = slices.DeleteFunc(slices.Clone(s.Devices), func(d device.Device) bool {
		fault := faults[d.Name]
		if fault.dead() {
			s.Skipped = append(s.Skipped, d.Skip(device.SkipCode(fault.Code), fault.Reason))
		}
		return fault.dead()
	})
	return s
}

// SkipDead is [Usable] for a command that looks at a host once.
func SkipDead(host *device.Host, s device.Snapshot) device.Snapshot {
	probe := NewProbe(host, func() {})
	probe.Run(s.Devices)
	faults := probe.Faults()
	maps.Copy(faults, findHung(host, Usable(s, faults).Devices))
	return Usable(s, faults)
}

// findHung has no time to learn a pace, so it asks every card that has ever sent a keep-alive.
func findHung(host *device.Host, devices []device.Device) map[string]Fault {
	var commands, verdicts slow.Reads[bool]
	pending := map[string]*slow.Read[bool]{}
	for d := range efas(devices) {
		pending[d.Name] = verdicts.Start(d.Name, func() bool {
			var c counters
			defer c.close()
			before, _ := c.keepAlives(host, d)
			if before == 0 {
				return false
			}
			_, returned := commands.Start(d.Name, func() bool { return answersCommand(host, d) }).Await(answerWait)
			after, _ := c.keepAlives(host, d)
			return !returned && after == before
		})
	}
	faults := map[string]Fault{}
	for name, verdict := range pending {
		if isHung, _ := verdict.Await(2 * answerWait); isHung {
			faults[name] = hung
		}
	}
	return faults
}
