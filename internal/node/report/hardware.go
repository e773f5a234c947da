package report

import (
	"context"
	"io/fs"
	"slices"
	"time"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/doctor"
	"github.com/fabricwire/fabricwire/internal/inventory"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// logRecheck is how often the host's logs are read again while a device is
// broken: the installer may still be running when the plugin starts.
const logRecheck = 30 * time.Second

// healthFixes are for the faults that a snapshot does not show.
var healthFixes = map[string]string{
	health.Lost:         "Look for the card's errors in `dmesg`; reboot or replace the node.",
	health.Unresponsive: doctor.UnresponsiveFix,
	health.Flapping:     "Check the card and its link; replace the node if this lasts.",
}

// WatchHardware reports why devices are unhealthy, and the errors that doctor
// would find in the host's files, until ctx ends.
func (r *Reporter) WatchHardware(ctx context.Context, devices *inventory.Inventory, host fs.FS) {
	for {
		changed := devices.Changed.Wait()
		view := devices.Current()
		// A device that is still being probed looks broken.
		if view.Settled && !view.Host.Settling {
			r.Set("hardware", hardwareFaults(view, host)...)
		}
		var again <-chan time.Time
		if slices.ContainsFunc(view.Host.Skipped, device.Skipped.Faulty) {
			again = time.After(logRecheck)
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-again:
		}
	}
}

func hardwareFaults(view inventory.View, host fs.FS) []finding.Finding {
	faults := slices.Concat(doctor.Hardware(view.Host, doctor.Expectation{}), doctor.Host(host, view.Host))
	for _, state := range view.States {
		if fix, found := healthFixes[state.Code]; found {
			faults = append(faults, finding.New(finding.Error, state.Code, "%s is unhealthy: %s", state.Name, state.Reason).WithFix(fix))
		}
	}
	return faults
}
