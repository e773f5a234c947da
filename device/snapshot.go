// Package device reads a host's RDMA verbs devices from sysfs into immutable
// snapshots, and watches for changes. It needs no verbs library and knows
// nothing of Kubernetes.
package device

import (
	"fmt"
	"slices"
)

// Type is the kind of fabric, told from the kernel driver and the link layer.
type Type string

// The types of device.
const (
	EFA        Type = "efa"
	InfiniBand Type = "infiniband"
	RoCE       Type = "roce"
	IWARP      Type = "iwarp"
	Other      Type = "other"
	// Neuron is an accelerator, with no verbs name, port or PCI address; see [Host.IncludeNeuron].
	Neuron Type = "neuron"
)

// Snapshot is a host at one moment. Its slices are shared: do not change them.
type Snapshot struct {
	// Devices are the usable devices, by PCI address and then in natural order.
	Devices []Device `json:"devices"`
	// Skipped are the devices that cannot or must not be handed out.
	Skipped []Skipped `json:"skipped"`
	// Excluded are the cards that would be among Devices but for [Host.Exclude]. They are among Skipped too.
	Excluded []Device `json:"-"`
	// Accelerators are the GPUs and Neuron devices on the PCI bus.
	Accelerators []Accelerator `json:"accelerators,omitempty"`
	// RDMACM is the connection manager's node, if the host has one.
	RDMACM *Node `json:"rdmaCM,omitempty"`
	// ExclusiveNetns is true when a device is visible in one network namespace only.
	ExclusiveNetns bool `json:"exclusiveNetns,omitempty"`
	// Settling is set by Watch while more devices are likely to appear.
	Settling bool `json:"-"`
}

// Device is one usable verbs or Neuron device.
type Device struct {
	// Name is a DNS label that outlives renaming, renumbering and reboots.
	Name   string `json:"name"`
	Type   Type   `json:"type"`
	IBName string `json:"ibName"`
	PCI
	Groups       Groups `json:"deviceGroups,omitzero"`
	KernelDriver string `json:"kernelDriver,omitempty"`
	Firmware     string `json:"firmware,omitempty"`
	// Board is the maker's id of the board, which differs between cards with the same chip.
	Board string `json:"boardID,omitempty"`
	// RateGbps and Netdev are those of the first active port, or else the first port.
	RateGbps float64 `json:"rateGbps,omitempty"`
	Netdev   string  `json:"netdev,omitempty"`
	// Subnet and PKeys are the subnet prefix and partition keys of the first active InfiniBand port, as sysfs writes them.
	Subnet string   `json:"ibSubnet,omitempty"`
	PKeys  []string `json:"ibPKeys,omitempty"`
	Ports  []Port   `json:"ports"`
	// Down is zero for a card that is up.
	Down
	SlowLink *SlowLink `json:"slowPCIeLink,omitempty"`
	// Nodes are what a program opens to use this device and no other.
	Nodes []Node `json:"nodes"`
	// UMADNodes send management datagrams, which can reconfigure the fabric.
	UMADNodes []Node `json:"umadNodes,omitempty"`
	// SysPath is the device's directory on the host.
	SysPath string `json:"sysPath"`
	// Warning names something that could not be checked.
	Warning string `json:"warning,omitempty"`
}

// PCI is a place on the PCI bus. A sub-function has its parent's place but no
// Address; a software device has nothing.
type PCI struct {
	Address  string `json:"pciAddress,omitempty"`
	VendorID string `json:"pciVendorID,omitempty"`
	DeviceID string `json:"pciDeviceID,omitempty"`
	Root     string `json:"pcieRoot,omitempty"`
	// Switch is the upstream port of the switch nearest to the root.
	Switch   string `json:"pcieSwitch,omitempty"`
	NUMANode *int   `json:"numaNode,omitempty"`
	// Function is empty for an EFA and for an accelerator.
	Function Function `json:"pciFunction,omitempty"`
	// Parent and ParentNetdev are the address and first network interface of the physical function behind a virtual
	// function or sub-function. A virtual machine does not see its virtual functions' parents.
	Parent       string `json:"pciParent,omitempty"`
	ParentNetdev string `json:"parentNetdev,omitempty"`
}

// Function says whether a device is a card's own PCI function, or a part of one.
type Function string

// The kinds of function.
const (
	PhysicalFunction Function = "physical"
	VirtualFunction  Function = "virtual"
	SubFunction      Function = "sub"
)

// Port is one port of a device.
type Port struct {
	Number int `json:"number"`
	// State is the kernel's word, such as ACTIVE or DOWN.
	State     string  `json:"state"`
	LinkLayer string  `json:"linkLayer"`
	RateGbps  float64 `json:"rateGbps,omitempty"`
	Netdev    string  `json:"netdev,omitempty"`
}

// Node is a character device under the host's name and numbers.
type Node struct {
	Path  string `json:"path"`
	Major uint32 `json:"major"`
	Minor uint32 `json:"minor"`
}

// AcceleratorKind tells the families of accelerators apart.
type AcceleratorKind string

// The kinds of accelerator.
const (
	GPUAccelerator    AcceleratorKind = "gpu"
	NeuronAccelerator AcceleratorKind = "neuron"
)

// Accelerator is a GPU or a Neuron device.
type Accelerator struct {
	Kind AcceleratorKind `json:"kind"`
	PCI
}

// SkipCode says why a device was skipped.
type SkipCode string

// The reasons to skip a device. Those from NVLinkManager on are no fault.
const (
	DriverNotBound SkipCode = "driver-not-bound"
	UverbsMissing  SkipCode = "uverbs-missing"
	NodeMissing    SkipCode = "device-node-missing"
	NodeMismatch   SkipCode = "device-node-mismatch"
	Unreadable     SkipCode = "device-unreadable"
	NVLinkManager  SkipCode = "nvlink-manager"
	PassedThrough  SkipCode = "passed-through"
	// Bonded is a function whose port now belongs to a bond's verbs device.
	Bonded SkipCode = "bonded"
	// NoVerbsModule is an Ethernet card that could do RDMA, on a host that may well not want that.
	NoVerbsModule SkipCode = "verbs-module-missing"
	// Excluded is a card that is left to the host; see [Host.Exclude].
	Excluded SkipCode = "excluded"
)

// Skipped is a device that is not handed out, with as much as is known of it.
type Skipped struct {
	Name   string `json:"name,omitempty"`
	Type   Type   `json:"type,omitempty"`
	IBName string `json:"ibName,omitempty"`
	PCI
	Groups       Groups   `json:"deviceGroups,omitzero"`
	KernelDriver string   `json:"kernelDriver,omitempty"`
	Code         SkipCode `json:"code"`
	Reason       string   `json:"reason"`
}

// Faulty reports whether the device ought to be usable.
func (s Skipped) Faulty() bool {
	return !slices.Contains([]SkipCode{NVLinkManager, PassedThrough, Bonded, NoVerbsModule, Excluded}, s.Code)
}

// Device returns what is known of the skipped device. It has no ports and no nodes.
func (s Skipped) Device() Device {
	return Device{Name: s.Name, Type: s.Type, IBName: s.IBName, PCI: s.PCI, Groups: s.Groups, KernelDriver: s.KernelDriver}
}

// Skip returns d as a device that is skipped for that reason.
func (d Device) Skip(code SkipCode, reason string) Skipped {
	return Skipped{
		Name: d.Name, Type: d.Type, IBName: d.IBName, PCI: d.PCI, Groups: d.Groups, KernelDriver: d.KernelDriver, Code: code, Reason: reason,
	}
}

// Active reports whether the port can carry traffic.
func (p Port) Active() bool { return p.State == "ACTIVE" || p.State == "ACTIVE_DEFER" }

// Up reports whether any port can carry traffic. A Neuron device needs none.
func (d Device) Up() bool { return d.Type == Neuron || slices.ContainsFunc(d.Ports, Port.Active) }

// String returns the path and numbers.
func (n Node) String() string { return fmt.Sprintf("%s (%d:%d)", n.Path, n.Major, n.Minor) }

// Find returns the usable device with that Name.
func (s Snapshot) Find(name string) (Device, bool) {
	for i := range s.Devices {
		if s.Devices[i].Name == name {
			return s.Devices[i], true
		}
	}
	return Device{}, false
}

// Removed reports whether d, which s no longer has, was a virtual function that was removed on purpose, as by lowering
// sriov_numvfs. A fault that takes it away takes its parent too.
func (s Snapshot) Removed(d Device) bool {
	return d.Parent != "" && (slices.ContainsFunc(s.Devices, func(parent Device) bool { return parent.Address == d.Parent }) ||
		slices.ContainsFunc(s.Skipped, func(parent Skipped) bool { return parent.Address == d.Parent && !parent.Faulty() }))
}

// Offered returns s as it should be offered to new users, given what was on
// offer before: while s is settling, losses and changes show but additions wait.
func (s Snapshot) Offered(before Snapshot) Snapshot {
	if s.Settling {
		known := before.names()
		s.Devices = slices.DeleteFunc(slices.Clone(s.Devices), func(d Device) bool { return !known[d.Name] })
	}
	return s
}

func (s Snapshot) names() map[string]bool {
	names := make(map[string]bool, len(s.Devices))
	for _, d := range s.Devices {
		names[d.Name] = true
	}
	return names
}
