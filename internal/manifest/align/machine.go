// Package align works out from a machine's topology which claims give accelerators the network cards next to them.
package align

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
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
	GPU:    {"GPU", NVIDIA},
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

// A unit is one device.
type unit struct {
	at place
	// variety is a card's type, or the class that an accelerator's driver gives it.
	variety string
	// index is the device's api.IndexAttribute, if it is fabricwire's own.
	index    int
	rateGbps int
}

func indexesOf(units []unit) (indexes []int) {
	for _, u := range units {
		indexes = append(indexes, u.index)
	}
	return indexes
}

// A Machine is where a node's usable devices are.
type Machine struct {
	// devices are in the order of their indexes.
	devices map[Kind][]unit
	// published and varieties take in the devices that are not usable too.
	published map[Kind]int
	varieties map[Kind]map[string]bool
	// faulty holds the kinds of which the node has more devices than are usable.
	faulty map[Kind]bool
	// shares is how many claims may hold one card.
	shares int
	// predicted is set if the accelerators' attributes are what their driver should publish, not what it does.
	predicted bool
	// leavesOut is set if the node has cards that its slices do not show.
	leavesOut bool
	// lacksIndexes is set if the node's plugin is older than api.IndexAttribute.
	lacksIndexes bool
	// hint ends the message that there are no accelerators.
	hint string
	// pools has, by DeviceClass, the same machine with only the cards of a named pool. Its own cards are in none.
	pools map[string]*Machine
}

func newMachine() *Machine {
	return &Machine{devices: map[Kind][]unit{}, published: map[Kind]int{}, varieties: map[Kind]map[string]bool{}, faulty: map[Kind]bool{}, shares: 1}
}

// EFAs returns how many the machine has, usable or not.
func (m *Machine) EFAs() int { return m.published[EFA] }

// FromSnapshot returns the machine that a host is. It has Neuron devices only if the scan included them.
func FromSnapshot(snapshot device.Snapshot) *Machine {
	m := newMachine()
	m.predicted = true
	all := slices.Clone(snapshot.Devices)
	for _, d := range snapshot.Skipped {
		if d.Faulty() {
			all = append(all, device.Device{Name: d.Name, Type: cmp.Or(d.Type, device.Other), PCI: d.PCI})
		}
	}
	indexes := api.Indexes(all)
	for i, d := range all {
		u := unit{at: placeOf(d.PCI), variety: varietyOf(d.Type), index: indexes[d.Name], rateGbps: int(d.RateGbps)}
		maps.Insert(u.at, maps.All(d.Groups.Attributes()))
		m.add(Kind(api.ClassOf(d.Type)), u, i < len(snapshot.Devices) && d.Up())
	}
	for _, accelerator := range snapshot.Accelerators {
		if accelerator.Kind == device.GPUAccelerator {
			m.add(GPU, unit{at: placeOf(accelerator.PCI), variety: driverOfGPU(accelerator.PCI)}, true)
		}
	}
	return m
}

func varietyOf(t device.Type) string {
	if t == device.Neuron {
		return api.NeuronClass
	}
	return string(t)
}

func (m *Machine) add(kind Kind, u unit, usable bool) {
	if m.published[kind]++; m.varieties[kind] == nil {
		m.varieties[kind] = map[string]bool{}
	}
	m.varieties[kind][u.variety] = true
	if !usable {
		m.faulty[kind] = true
		return
	}
	at, _ := slices.BinarySearchFunc(m.devices[kind], u.index, func(other unit, index int) int { return cmp.Compare(other.index, index) })
	m.devices[kind] = slices.Insert(m.devices[kind], at, u)
}

func placeOf(pci device.PCI) place {
	p := place{pcieRoot.attribute: pci.Root}
	if pci.NUMANode != nil {
		p[numaNode.attribute] = strconv.Itoa(*pci.NUMANode)
	}
	return p
}
