package device

import (
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

// verbsModules names the module that adds RDMA to an Ethernet driver.
var verbsModules = map[string]string{
	"mlx5_core": "mlx5_ib", "mlx4_core": "mlx4_ib", "bnxt_en": "bnxt_re", "ice": "irdma", "i40e": "irdma",
}

// rdmaAuxiliary is the name of the device that an Ethernet driver makes for its verbs module, if the card can do RDMA.
var rdmaAuxiliary = regexp.MustCompile(`^[a-z0-9_]+\.(rdma|roce|iwarp)\.[0-9]+$`)

// VerbsModule returns the kernel module that a card with the code [NoVerbsModule] lacks.
func (s Skipped) VerbsModule() string { return verbsModules[s.KernelDriver] }

// idleEthernet explains an Ethernet function that has no verbs device through no fault, if it is worth a mention.
func (h *Host) idleEthernet(s *Snapshot, dir string, pci PCI, served bool) (Skipped, bool) {
	driver := driverOf(h.fsys, dir)
	module := verbsModules[driver]
	if module == "" {
		return Skipped{}, false
	}
	card := Device{Name: functionName(pci.Address), Type: RoCE, PCI: withFunction(h.fsys, dir, pci), KernelDriver: driver}
	if owner, found := bondOwner(h.fsys, s.Devices, dir, card.PCI); found {
		return card.Skip(Bonded, fmt.Sprintf("it is in a bond, whose verbs device is %s", owner.IBName)), true
	}
	// One that has had a verbs device and lost it has a fault.
	if served || slices.ContainsFunc(s.Devices, func(d Device) bool { return d.KernelDriver == driver }) ||
		exists(h.fsys, "sys/module/"+module) || !canRDMA(h.fsys, dir, driver) {
		return Skipped{}, false
	}
	return card.Skip(NoVerbsModule, fmt.Sprintf("it is an Ethernet card that can do RDMA, but the %s module is not loaded", module)), true
}

// bondOwner returns the verbs device that has taken over the function at dir. When the ports of one card are bonded,
// the kernel replaces their verbs devices with one, on the first function.
func bondOwner(fsys fs.FS, devices []Device, dir string, pci PCI) (Device, bool) {
	slot, _, _ := strings.Cut(pci.Address, ".")
	for _, d := range devices {
		if pci.Function != PhysicalFunction || d.Function != PhysicalFunction || d.Type != RoCE || !strings.HasPrefix(d.Address, slot+".") {
			continue
		}
		// udev may have renamed the verbs device, and under Open vSwitch the kernel's name has no "bond".
		if strings.Contains(d.IBName, "bond") || exists(fsys, path.Join(dir, "net", firstNetdev(fsys, dir), "bonding_slave")) {
			return d, true
		}
	}
	return Device{}, false
}

// canRDMA is true of every ConnectX. Of other makers' cards only some models can.
func canRDMA(fsys fs.FS, dir, driver string) bool {
	if strings.HasPrefix(driver, "mlx") {
		return true
	}
	names, _ := hostfs.List(fsys, dir)
	return slices.ContainsFunc(names, func(name string) bool { return rdmaAuxiliary.MatchString(name) && exists(fsys, dir+"/"+name) })
}

func exists(fsys fs.FS, name string) bool {
	_, err := fs.Stat(fsys, name)
	return err == nil
}
