package doctor

import (
	"slices"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/node/health"
)

// UnresponsiveFix is the cure for [health.Unresponsive].
const UnresponsiveFix = "Look for the card's errors in `dmesg`; bind the efa driver to it again, or reboot or replace the node."

// skipUnresponsive returns s with the EFAs that fail the driver's probe among the skipped devices.
func skipUnresponsive(host *device.Host, s device.Snapshot) device.Snapshot {
	faults := new(health.Probe).Run(host, s.Devices)
	s.Skipped = slices.Clone(s.Skipped)
	s.Devices = slices.DeleteFunc(slices.Clone(s.Devices), func(d device.Device) bool {
		fault := faults[d.Name]
		if fault.Code != "" {
			s.Skipped = append(s.Skipped, device.Skipped{
				Name: d.Name, Type: d.Type, IBName: d.IBName, PCI: d.PCI, Code: device.SkipCode(fault.Code), Reason: fault.Reason,
			})
		}
		return fault.Code != ""
	})
	return s
}
