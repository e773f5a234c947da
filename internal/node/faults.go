package node

import (
	"context"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/doctor"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// logRecheck is how often the host's logs are read again while a device is
// broken: the installer may still be running when the plugin starts.
const logRecheck = 30 * time.Second

// healthFixes are for the faults that a snapshot does not show.
var healthFixes = map[string]string{
	health.Lost:               "Look for the card's errors in `dmesg`; reboot or replace the node. If it was removed on purpose, run `fabricwire forget DEVICE` in the driver's pod.",
	health.Unresponsive:       doctor.UnresponsiveFix,
	string(device.Unreadable): doctor.UnresponsiveFix,
	health.Flapping:           "Check the card and its link; replace the node if this lasts.",
}

// reportFaults tells the cluster why devices are unhealthy or withheld, and the
// errors that doctor would find in the host's files, until ctx ends.
func (p *Plugin) reportFaults(ctx context.Context) error {
	var strays []string
	for {
		state := p.env.State()
		p.env.Reporter.Set("rivals", state.Conflicts.Findings(state.scanned)...)
		// A device that is still being probed looks broken.
		if state.Settled && !state.scanned.Settling {
			p.env.Reporter.Set("hardware", hardwareFaults(state, p.env.Host.FS())...)
			p.env.Reporter.Note("links", degradedLinks(state)...)
			for _, name := range state.strayCordons {
				if !slices.Contains(strays, name) {
					p.env.Events.WarnNode("StrayCordon", fmt.Sprintf(
						"the cordon of %q has no effect, because the node has no device of that name; `fabricwire list` in the driver's pod shows the names", name))
				}
			}
			strays = state.strayCordons
		}
		var again <-chan time.Time
		if slices.ContainsFunc(state.scanned.Skipped, device.Skipped.Faulty) {
			again = time.After(logRecheck)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-state.Replaced():
		case <-again:
		}
	}
}

func hardwareFaults(state *State, host fs.FS) []finding.Finding {
	faults := slices.Concat(doctor.Hardware(state.scanned, doctor.Expectation{}), doctor.Host(host, state.scanned))
	for _, d := range state.Devices {
		// A device that the scan could not read is among the faults already.
		skipped := slices.ContainsFunc(state.scanned.Skipped, func(s device.Skipped) bool { return s.Name == d.Name })
		if fix, found := healthFixes[d.Code]; found && !skipped {
			fix = doctor.AtAddress(fix, d.Address)
			faults = append(faults, finding.New(finding.Error, d.Code, "%s is unhealthy: %s", d.Name, d.Reason).WithFix(fix))
		}
	}
	return faults
}

func degradedLinks(state *State) []finding.Finding {
	var findings []finding.Finding
	for _, d := range state.Devices {
		if d.Degraded != "" {
			findings = append(findings, doctor.Degraded(d.Device, d.Degraded))
		}
	}
	return findings
}
