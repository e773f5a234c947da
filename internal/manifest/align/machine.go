// Package align works out from a machine's topology which claims give accelerators the network cards next to them.
package align

import (
	"maps"
	"strconv"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/manifest/claim"
)

// A Kind is a kind of device. Requests and templates are named after it.
type Kind string

// The accelerators and the network cards.
const (
	GPU    Kind = "gpu"
	Neuron      = Kind(api.Neuron)
	EFA         = Kind(api.EFA)
	rdma        = Kind(api.RDMA)
)

var kinds = map[Kind]struct{ noun, class string }{
	GPU:    {"GPU", "gpu.nvidia.com"},
	Neuron: {"Neuron device", api.NeuronClass},
	EFA:    {"EFA", api.EFAClass},
	rdma:   {"RDMA card", api.RDMAClass},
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
	// faulty holds the kinds of which the node has more devices than are usable.
	faulty map[Kind]bool
	// shares is how many claims may hold one card.
	shares int
	// predicted is set if the accelerators' attributes are what their driver should publish, not what it does.
	predicted bool
	// leavesOut is set if the node has cards that its slices do not show.
	leavesOut bool
	// hint ends the message that there are no accelerators.
	hint string
}

func newMachine() *Machine {
	return &Machine{devices: map[Kind][]place{}, classes: map[Kind]string{}, faulty: map[Kind]bool{}, shares: 1}
}

// HasExactly reports whether count devices of a class are all of their kind on the machine, and fabricwire's own, so
// that a claim.Request with All can stand for them.
func (m *Machine) HasExactly(count int, kind Kind, class string) bool {
	return kind != GPU && class == kinds[kind].class && count == len(m.devices[kind]) && !m.faulty[kind] && count <= claim.MaxDevices
}

// FromSnapshot returns the machine that a host is. It has Neuron devices only if the scan included them.
func FromSnapshot(snapshot device.Snapshot) *Machine {
	m := newMachine()
	m.predicted = true
	for _, d := range snapshot.Devices {
		kind, p := Kind(api.ClassOf(d.Type)), placeOf(d.PCI)
		maps.Insert(p, maps.All(d.Groups.Attributes()))
		m.add(kind, p, d.Up())
	}
	for _, d := range snapshot.Skipped {
		if d.Faulty() {
			m.add(Kind(api.ClassOf(d.Type)), nil, false)
		}
	}
	for _, accelerator := range snapshot.Accelerators {
		if accelerator.Kind == device.GPUAccelerator {
			m.add(GPU, placeOf(accelerator.PCI), true)
		}
	}
	return m
}

func (m *Machine) add(kind Kind, p place, usable bool) {
	if usable {
		m.devices[kind] = append(m.devices[kind], p)
	} else {
		m.faulty[kind] = true
	}
}

func placeOf(pci device.PCI) place {
	p := place{pcieRoot.attribute: pci.Root}
	if pci.NUMANode != nil {
		p[numaNode.attribute] = strconv.Itoa(*pci.NUMANode)
	}
	return p
}
