// Package simulate builds the sysfs and /dev of machines that are not at hand,
// for the same discovery code that reads a real host.
package simulate

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// Machine is the hardware of one host.
type Machine struct {
	Name string
	NICs []NIC
	// Others are the PCI functions with no verbs device, accelerators among them.
	Others []Function
	// Neurons is the number of /dev/neuronN nodes.
	Neurons int
	// RDMACM is true if the rdma_ucm module is loaded.
	RDMACM bool
}

// Function is a PCI function.
type Function struct {
	Address string
	// Parent is the path from sys/devices to the function's bridge or root.
	Parent                string
	Vendor, Device, Class uint32
	// NUMANode is -1 on a flat machine.
	NUMANode int
	Driver   string
	VPD      string
	// PhysicalFunction is the address of a virtual function's parent, which lies beside it.
	PhysicalFunction string
	// VirtualIndex is its number under that parent.
	VirtualIndex int
	// Link is zero for a function that shows no PCIe link.
	Link PCIeLink
	// Netdev is the function's network interface, if it is not its port's, and Bond the bond that enslaves it.
	Netdev, Bond string
}

// PCIeLink is a link that runs at its maximum.
type PCIeLink struct {
	// GTs is the speed of one lane, in GT/s.
	GTs, Lanes int
}

// NIC is a verbs device. One with no Address is soft-RoCE on its port's netdev.
type NIC struct {
	Function
	IBName string
	// Verbs is the N of uverbsN.
	Verbs    int
	Firmware string
	Ports    []Port
}

// Port is one port of a NIC, in the kernel's words.
type Port struct {
	LinkLayer, State, Rate, Netdev string
	// PKeys are an InfiniBand port's partition keys. It has 0xffff if there are none.
	PKeys []string
}

// The usual states of a port.
const (
	Active = "4: ACTIVE"
	Down   = "1: DOWN"
)

// Names lists the machines that Lookup knows.
func Names() []string { return slices.Sorted(maps.Keys(catalogue)) }

// Lookup returns a machine, which the caller may change.
func Lookup(name string) (Machine, error) {
	build, ok := catalogue[name]
	if !ok {
		return Machine{}, fmt.Errorf("unknown machine %q; choose from %s", name, strings.Join(Names(), ", "))
	}
	m := build()
	m.Name = name
	for i := range m.NICs {
		m.NICs[i].Verbs = i
	}
	return m, nil
}

func (f Function) dir() string { return path.Join("sys/devices", f.Parent, f.Address) }

// parentDir is the directory below which the kernel puts the NIC's class devices.
func (n NIC) parentDir() string {
	if n.Address == "" {
		return "sys/devices/virtual"
	}
	return n.dir()
}

// SysPath is the verbs device's directory, relative to the root.
func (n NIC) SysPath() string { return path.Join(n.parentDir(), "infiniband", n.IBName) }
