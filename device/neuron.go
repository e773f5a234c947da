package device

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

const neuronClass = "sys/class/neuron_device"

// The class also holds plain files, such as server_id.
var neuronName = regexp.MustCompile(`^neuron(0|[1-9][0-9]{0,3})$`)

// IncludeNeuron makes snapshots hold whole Neuron devices, after the verbs
// devices. Call it before the first scan.
func (h *Host) IncludeNeuron() { h.neuron = true }

// Fabric returns s without its Neuron devices, which are no part of the network.
func (s Snapshot) Fabric() Snapshot {
	s.Devices = slices.DeleteFunc(slices.Clone(s.Devices), func(d Device) bool { return d.Type == Neuron })
	s.Skipped = slices.DeleteFunc(slices.Clone(s.Skipped), func(d Skipped) bool { return d.Type == Neuron })
	return s
}

// scanNeuron names devices by the driver's index, because sysfs does not link
// one to its PCI function. For the same reason they have no place on the bus.
func (h *Host) scanNeuron(s *Snapshot, w wiring) error {
	entries, err := hostfs.List(h.fsys, neuronClass)
	if err != nil {
		return err
	}
	functions := h.neuronFunctions(s.Accelerators)
	var model PCI
	if len(functions) > 0 && !slices.ContainsFunc(functions, func(f PCI) bool { return f.DeviceID != functions[0].DeviceID }) {
		model = PCI{VendorID: functions[0].VendorID, DeviceID: functions[0].DeviceID}
	}
	seen := map[int]bool{}
	add := func(index int, node Node, failure *fault) {
		seen[index] = true
		name, groups := fmt.Sprintf("neuron-%d", index), w.groups(index)
		if failure != nil {
			s.Skipped = append(s.Skipped, Skipped{Name: name, Type: Neuron, PCI: model, Groups: groups, Code: failure.code, Reason: failure.reason})
			return
		}
		s.Devices = append(s.Devices, Device{
			Name: name, Type: Neuron, PCI: model, Groups: groups, Ports: []Port{}, Nodes: []Node{node},
			SysPath: "/" + path.Join(neuronClass, path.Base(node.Path)),
		})
	}
	for _, entry := range entries {
		if match := neuronName.FindStringSubmatch(entry); match != nil {
			index, _ := strconv.Atoi(match[1])
			node, failure := h.readNode(neuronClass, entry)
			add(index, node, failure)
		}
	}
	// A function that the driver has not taken gets the name that it will have.
	for index := 0; len(seen) < len(functions); index++ {
		if !seen[index] {
			add(index, Node{}, faultf(DriverNotBound, "/%s has no neuron%d; is the neuron module loaded?", neuronClass, index))
		}
	}
	return nil
}

// neuronFunctions returns the Neuron functions that are this host's to use.
func (h *Host) neuronFunctions(accelerators []Accelerator) []PCI {
	var functions []PCI
	for _, a := range accelerators {
		if a.Kind == NeuronAccelerator && !passesThrough(driverOf(h.fsys, path.Join(pciBus, a.Address))) {
			functions = append(functions, a.PCI)
		}
	}
	return functions
}

// sameNeuron reports whether node still has its numbers. The major is dynamic,
// and can change when the module is loaded again.
func (h *Host) sameNeuron(node Node) bool {
	now, failure := h.readNode(neuronClass, path.Base(node.Path))
	return failure == nil && now == node
}
