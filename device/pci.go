package device

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

const (
	pciBus       = "sys/bus/pci/devices"
	amazonVendor = "0x1d0f"
	// vpdLimit is the size of the PCI vital product data's address space.
	vpdLimit = 32 << 10
)

var (
	// A domain can have more than four digits.
	pciAddress = regexp.MustCompile(`^[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$`)
	pciRoot    = regexp.MustCompile(`^pci[0-9a-f]{4,8}:[0-9a-f]{2}$`)
	neuronID   = regexp.MustCompile(`^0x7[0-9]6[4-7]$`)

	nvlinkFault = &fault{NVLinkManager, "it manages NVLink and is no network (its VPD says SW_MNG)"}
)

// compareAddresses sorts by PCI address, with devices that have none last.
func compareAddresses(a, b string) int {
	if a == "" || b == "" {
		return cmp.Compare(len(b), len(a))
	}
	return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}

// enclosingFunction returns the nearest PCI function at or above dir, or "".
func enclosingFunction(dir string) string {
	for ; dir != "."; dir = path.Dir(dir) {
		if pciAddress.MatchString(path.Base(dir)) {
			return dir
		}
	}
	return ""
}

func driverOf(fsys fs.FS, dir string) string {
	target, err := fs.ReadLink(fsys, dir+"/driver")
	if err != nil {
		return ""
	}
	return path.Base(target)
}

// readPCI describes the function whose directory under sys/devices is dir.
func readPCI(fsys fs.FS, dir string) PCI {
	pci := PCI{
		Address:  path.Base(dir),
		VendorID: hostfs.Optional(fsys, dir+"/vendor"),
		DeviceID: hostfs.Optional(fsys, dir+"/device"),
	}
	if node, err := strconv.Atoi(hostfs.Optional(fsys, dir+"/numa_node")); err == nil && node >= 0 {
		pci.NUMANode = &node
	}
	above := strings.Split(path.Dir(dir), "/")
	if i := slices.IndexFunc(above, pciRoot.MatchString); i >= 0 {
		pci.Root = above[i]
		// Below the root come its port, then a switch's upstream and downstream ports.
		if bridges := above[i+1:]; len(bridges) >= 3 && pciAddress.MatchString(bridges[1]) {
			pci.Switch = bridges[1]
		}
	}
	return pci
}

// scanBus adds the accelerators, and the functions that should have a verbs
// device but are not among those seen.
func (h *Host) scanBus(s *Snapshot, seen map[string]bool) error {
	addresses, err := hostfs.List(h.fsys, pciBus)
	if err != nil {
		return err
	}
	slices.SortFunc(addresses, compareAddresses)
	for _, address := range addresses {
		if seen[functionName(address)] {
			continue
		}
		dir, err := hostfs.Target(h.fsys, path.Join(pciBus, address))
		if err != nil || !pciAddress.MatchString(path.Base(dir)) {
			continue
		}
		class := hostfs.Optional(h.fsys, dir+"/class")
		if strings.HasPrefix(class, "0x06") {
			continue // a bridge
		}
		pci := readPCI(h.fsys, dir)
		// Sysfs does not show that an Ethernet function can do RoCE, so go by whether it once had a verbs device.
		earlier, _ := h.served.Load(functionName(address))
		kind, served := earlier.(Type)
		if strings.HasPrefix(class, "0x0200") && !pci.isEFA() {
			if skipped, found := h.idleEthernet(s, dir, pci, served); found {
				s.Skipped = append(s.Skipped, skipped)
				continue
			}
		}
		switch {
		case served:
			s.Skipped = append(s.Skipped, h.idleFunction(dir, pci, kind))
		case pci.isEFA():
			s.Skipped = append(s.Skipped, h.idleFunction(dir, pci, EFA))
		case strings.HasPrefix(class, "0x0207"), strings.HasPrefix(class, "0x0c06"):
			s.Skipped = append(s.Skipped, h.idleFunction(dir, pci, InfiniBand))
		case pci.VendorID == amazonVendor && neuronID.MatchString(pci.DeviceID):
			s.Accelerators = append(s.Accelerators, Accelerator{Kind: NeuronAccelerator, PCI: pci})
		case isGPU(class, pci.VendorID):
			s.Accelerators = append(s.Accelerators, Accelerator{Kind: GPUAccelerator, PCI: pci})
		}
	}
	return nil
}

func (p PCI) isEFA() bool {
	return p.VendorID == amazonVendor && strings.HasPrefix(p.DeviceID, "0xefa")
}

// isGPU goes by vendor too, since every server has a VGA function for its console.
func isGPU(class, vendor string) bool {
	const nvidia, amd = "0x10de", "0x1002"
	return (vendor == nvidia || vendor == amd) && (strings.HasPrefix(class, "0x03") || strings.HasPrefix(class, "0x12"))
}

func passesThrough(driver string) bool {
	return strings.Contains(driver, "vfio") || driver == "pci-stub"
}

// idleFunction explains a function that has no verbs device.
func (h *Host) idleFunction(dir string, pci PCI, kind Type) Skipped {
	pci = withFunction(h.fsys, dir, pci)
	var failure *fault
	switch driver := driverOf(h.fsys, dir); {
	case passesThrough(driver):
		failure = faultf(PassedThrough, "it is bound to %s, for a virtual machine or a user-space driver", driver)
	case driver == "":
		failure = faultf(DriverNotBound, "no kernel driver is bound to it")
	default:
		failure = faultf(UverbsMissing, "the %s driver has registered no verbs device for it", driver)
	}
	if kind == InfiniBand && failure.code != PassedThrough {
		if manager, _ := h.managesNVLink(pci.Address, dir, readTimeout); manager {
			failure = nvlinkFault
		}
	}
	return Skipped{Name: functionName(pci.Address), Type: kind, PCI: pci, Code: failure.code, Reason: failure.reason}
}

// managesNVLink looks for the mark that NVIDIA puts in the vital product data of
// such functions. Only root may read it, and reading is slow, so it is read once.
func (h *Host) managesNVLink(address, dir string, timeout time.Duration) (bool, error) {
	if known, ok := h.managers.Load(address); ok {
		return known == true, nil
	}
	read := h.vpds.Start(address, func() vpd {
		data, err := hostfs.Bytes(h.fsys, dir+"/vpd", vpdLimit)
		if errors.Is(err, fs.ErrNotExist) {
			return vpd{}
		}
		manager := bytes.Contains(data, []byte("SW_MNG"))
		if err == nil {
			h.managers.Store(address, manager)
		}
		return vpd{manager, err}
	})
	if timeout == forever {
		<-read.Done() // without the cost of a clock
	}
	result, ok := read.Await(timeout)
	if !ok {
		return false, errors.New("its vital product data did not come in time")
	}
	return result.manager, result.err
}

// vpd is what a function's vital product data says.
type vpd struct {
	manager bool
	err     error
}
