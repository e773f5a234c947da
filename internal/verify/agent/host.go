package agent

import (
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/doctor/check"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/verify/tool"
	"github.com/fabricwire/fabricwire/internal/verify/wire"
)

// awsPrograms is where AWS's installer puts libfabric's programs. It adds them to the path of login shells only.
const awsPrograms = "/opt/amazon/efa/bin"

// Host is the container, with the cards that it was given.
type Host struct {
	root     string
	files    *nodefs.FS
	sysfs    *device.Host
	snapshot device.Snapshot
	ignore   []string
}

// Open reads the container whose files are under root. The codes to ignore are those of check.
func Open(root string, ignore []string) (*Host, error) {
	files, err := nodefs.Open(root)
	if err != nil {
		return nil, err
	}
	h := &Host{root: root, files: files, sysfs: device.FromFS(files), ignore: ignore}
	h.snapshot, err = h.sysfs.Scan()
	return h, err
}

// Inventory runs the checks of fabricwire check, and lists the node's cards.
func (h *Host) Inventory() *wire.Inventory {
	findings := check.Run(h.files, check.Self{Root: h.root}, check.Needs{Ignore: h.ignore}).Findings
	inventory := &wire.Inventory{
		CPUs:     runtime.GOMAXPROCS(0),
		Findings: slices.DeleteFunc(findings, func(f finding.Finding) bool { return f.Severity != finding.Error }),
	}
	// A container's sysfs also shows the cards that it has no device node for.
	all := slices.Clone(h.snapshot.Devices)
	for _, s := range h.snapshot.Skipped {
		if s.Faulty() && s.Name != "" && s.Type != "" {
			all = append(all, device.Device{Name: s.Name, Type: s.Type, IBName: s.IBName, PCI: s.PCI})
		}
	}
	indexes := api.Indexes(all)
	for i, d := range all {
		card := wire.Card{Name: d.Name, IBName: d.IBName, Type: d.Type, DeviceID: d.DeviceID, Index: indexes[d.Name], Granted: i < len(h.snapshot.Devices)}
		if card.Granted {
			card.LinkGbps = activePort(d).RateGbps
		}
		for _, step := range tool.Steps(d.Type) {
			if _, err := findProgram(step.Program()); err != nil && card.Granted && !slices.Contains(card.Lacks, step.Program()) {
				card.Lacks = append(card.Lacks, step.Program())
			}
		}
		inventory.Cards = append(inventory.Cards, card)
	}
	return inventory
}

func findProgram(name string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	return exec.LookPath(filepath.Join(awsPrograms, name))
}

// activePort returns the first port that can carry traffic, or else the first.
func activePort(d device.Device) device.Port {
	if len(d.Ports) == 0 {
		return device.Port{Number: 1}
	}
	return d.Ports[max(0, slices.IndexFunc(d.Ports, device.Port.Active))]
}
