package doctor

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/node/rival"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

func (s Setup) self() rival.Self {
	return rival.Self{Driver: s.Driver, KubeletDir: s.KubeletDir, DevicePluginDir: s.DevicePluginDir}
}

// served returns the devices that the driver would offer.
func (s Setup) served(all device.Snapshot) device.Snapshot {
	if s.Neuron {
		return all
	}
	return all.Fabric()
}

// AskKubelet returns the setup with what only a live node can tell: the API that
// it serves, unless that is given, and what the kubelet has from other allocators.
func AskKubelet(ctx context.Context, node *nodefs.FS, setup Setup, pools api.Pools) Setup {
	if setup.API == "" {
		setup.API = rival.ModeOf(setup.self().OwnSockets(node))
	}
	self := setup.self()
	self.Pools = pools
	all, _ := scan(node, setup) // the hardware layer reports a failure
	conflicts, err := self.Ask(ctx, node, setup.served(all), nil)
	// Without a driver that has it written again, the kubelet's checkpoint keeps pods that have long ended.
	if len(self.OwnSockets(node)) == 0 {
		conflicts.Holders = slices.DeleteFunc(conflicts.Holders, rival.Holder.Unlisted)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		conflicts.Unknown = err.Error()
	}
	if !conflicts.None() {
		setup.Kubelet = &conflicts
	}
	return setup
}

func secondAllocator(fsys fs.FS, s device.Snapshot, setup Setup) []finding.Finding {
	const subject = "second allocator"
	rivals, err := setup.self().Find(fsys)
	conflicts := rival.Conflicts{Rivals: rivals}
	if setup.Kubelet != nil {
		conflicts = conflicts.Add(*setup.Kubelet)
	}
	host := setup.served(s)
	findings := conflicts.Findings(host)
	for _, r := range rivals {
		// Nothing is withheld yet, but the cards of a broken node will be once it is mended.
		if len(host.Devices) == 0 && slices.Contains(r.Classes, api.EFA) {
			findings = append(findings, finding.New(finding.Error, rival.Code, "%s", r).
				WithFix("Keep one of the two off this node, with a node selector or by uninstalling it."))
		}
	}
	if setup.Kubelet != nil && setup.Kubelet.Unknown != "" {
		findings = append(findings, finding.NotChecked("pods that hold another allocator's devices", "%s", setup.Kubelet.Unknown).
			WithFix("Check that the kubelet runs, and run doctor as root or in the driver's pod."))
	}
	dir := nodefs.Name(setup.self().PluginDir())
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		findings = append(findings, unreadable(subject, pathError.Path, err))
	} else if _, err := fs.Stat(fsys, dir); err != nil && !exists(fsys, setup.KubeletDir, "device-plugins") {
		findings = append(findings, unreadable(subject, dir, err))
	}
	return findings
}

// runsWithoutDRASocket covers the device plugin, and a driver that waits for DRANET to leave it the name.
func runsWithoutDRASocket(fsys fs.FS, setup Setup) bool {
	answered := setup.Readiness != nil && setup.Readiness.Answered
	if setup.API.Limits() && rival.ModeOf(setup.self().OwnSockets(fsys)) == api.DevicePlugin {
		return true
	}
	return answered && (setup.API == api.DevicePlugin || setup.Driver == api.DRANETDriver)
}
