// Package align works out from a machine's topology which claims give accelerators the network cards next to them.
package align

import (
	"maps"
	"strconv"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/manifest/claim"
)

// A Kind is a kind of device. Requests and templates are named after it.
type Kind string

// The accelerators and the network cards. RDMA is every verbs device but EFA.
const (
	GPU    Kind = "gpu"
	Neuron Kind = "neuron"
	EFA    Kind = "efa"
	RDMA   Kind = "rdma"
)

var kinds = map[Kind]struct{ noun, class string }{
	GPU:    {"GPU", "gpu.nvidia.com"},
	Neuron: {"Neuron device", "neuron.fabricwire.io"},
	EFA:    {"EFA", claim.EFAClass},
	RDMA:   {"RDMA card", claim.RDMAClass},
}

// A level is an attribute that devices near each other agree on.
type level struct{ attribute, noun string }

var (
	pcieRoot = level{"resource.kubernetes.io/pcieRoot", "PCIe root"}
	numaNode = level{"resource.kubernetes.io/numaNode", "NUMA node"}
	// pciLevels and neuronLevels go from near to far.
	pciLevels    = []level{pcieRoot, numaNode}
	neuronLevels = []level{
		{"resource.aws.com/devicegroup1_id", "one-EFA group"},
		{"resource.aws.com/devicegroup4_id", "4-device group"},
		{"resource.aws.com/devicegroup8_id", "8-device group"},
		{"resource.aws.com/devicegroup16_id", "16-device group"},
	}
)

// A place is a device's value for each level's attribute that it has.
type place map[string]string

// A Machine is where a node's usable devices are.
type Machine struct {
	devices map[Kind][]place
	// classes holds the class that a kind is known to have on this node.
	classes map[Kind]string
	// predicted is set if the accelerators' attributes are what their driver should publish, not what it does.
	predicted bool
	// hint ends the message that there are no accelerators.
	hint string
}

func newMachine() *Machine { return &Machine{devices: map[Kind][]place{}, classes: map[Kind]string{}} }

// FromSnapshot returns the machine that a host is. It has Neuron devices only if the scan included them.
func FromSnapshot(snapshot device.Snapshot) *Machine {
	m := newMachine()
	m.predicted = true
	for _, d := range snapshot.Devices {
		if kind, p := kindOf(d.Type), placeOf(d.PCI); d.Up() {
			maps.Insert(p, maps.All(d.Groups.Attributes()))
			m.devices[kind] = append(m.devices[kind], p)
		}
	}
	for _, accelerator := range snapshot.Accelerators {
		if Kind(accelerator.Kind) == GPU {
			m.devices[GPU] = append(m.devices[GPU], placeOf(accelerator.PCI))
		}
	}
	return m
}

func kindOf(t device.Type) Kind {
	switch t {
	case device.EFA:
		return EFA
	case device.Neuron:
		return Neuron
	default:
		return RDMA
	}
}

func placeOf(pci device.PCI) place {
	p := place{pcieRoot.attribute: pci.Root}
	if pci.NUMANode != nil {
		p[numaNode.attribute] = strconv.Itoa(*pci.NUMANode)
	}
	return p
}
