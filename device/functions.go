package device

import (
	"io/fs"
	"path"
	"slices"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

const mellanoxVendor = "0x15b3"

// connectXVirtual are the device ids of ConnectX's virtual functions. Cards since ConnectX-6 Dx all use the last.
var connectXVirtual = []string{"0x1004", "0x1012", "0x1014", "0x1016", "0x1018", "0x101a", "0x101c", "0x101e"}

// readCard is readPCI for a network card.
func readCard(fsys fs.FS, dir string) PCI { return withFunction(fsys, dir, readPCI(fsys, dir)) }

// withFunction adds what kind of function lies at dir, and its parent.
func withFunction(fsys fs.FS, dir string, pci PCI) PCI {
	if pci.isEFA() {
		return pci
	}
	pci.Function = PhysicalFunction
	if parent, err := hostfs.Target(fsys, dir+"/physfn"); err == nil {
		pci.Function, pci.Parent, pci.ParentNetdev = VirtualFunction, path.Base(parent), firstNetdev(fsys, parent)
	} else if pci.VendorID == mellanoxVendor && slices.Contains(connectXVirtual, pci.DeviceID) {
		// In a virtual machine only the id tells.
		pci.Function = VirtualFunction
	}
	return pci
}

// firstNetdev returns the name of the function's first network interface, or "". In switchdev mode the function has
// its representors too.
func firstNetdev(fsys fs.FS, function string) string {
	netdevs, _ := hostfs.List(fsys, function+"/net")
	for _, name := range netdevs {
		if len(netdevs) == 1 || !representorName.MatchString(hostfs.Optional(fsys, path.Join(function, "net", name, "phys_port_name"))) {
			return name
		}
	}
	return ""
}

// netdevOf returns the card's network interface under the host's name. A virtual function's can be moved into a pod,
// and its port then shows the pod's name for it, which would change the card's pool while it is held.
func (h *Host) netdevOf(fsys fs.FS, function string, d *Device) string {
	netdev := d.Netdev
	if netdev == "" {
		netdev = firstNetdev(fsys, function)
	}
	if d.Function != VirtualFunction {
		return netdev
	}
	if names, err := hostfs.Names(fsys, function+"/net"); err == nil && len(names) == 0 {
		last, _ := h.netdevs.Load(d.Name)
		netdev, _ = last.(string)
	}
	h.netdevs.Store(d.Name, netdev)
	return netdev
}
