package simulate

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// NeuronMajor stands for the major that the kernel picks for the Neuron driver.
const NeuronMajor = 243

// These machines are modelled. Their EFAs' addresses, and those of trn2's Neuron
// functions, are the ones that AWS documents; the rest is plausible.

func (m *Machine) addNeuron(f Function, id uint32) {
	f.Vendor, f.Device, f.Class, f.Driver = amazon, id, 0x088000, "neuron-driver"
	m.Others = append(m.Others, f)
	m.Neurons++
}

func inf1() Machine {
	m := ec2(onRoot(0, 5, -1))
	m.addNeuron(onRoot(0, 0x1f, -1), 0x7064)
	return m
}

func trn1() Machine {
	m := ec2(onRoot(0x10, 0, 0))
	for i, root := range []int{0x10, 0x20, 0x90, 0xa0} {
		m.addEFA(onRoot(root, 0x19, i/2), 0xefa1, rate100)
		m.addEFA(onRoot(root, 0x1a, i/2), 0xefa1, rate100)
		for slot := range 4 {
			m.addNeuron(onRoot(root, 0x1b+slot, i/2), 0x7164)
		}
	}
	return m
}

func trn2() Machine {
	m := ec2(firstENA(0x44))
	for i, bus := range []int{0x56, 0x6c, 0x82, 0x98, 0xb3, 0xc9, 0xdf, 0xf5} {
		at := func(port int) Function { return behindSwitch(bus-0x12, port, bus+port, i/4) }
		for port := range 2 {
			m.addEFA(at(port), 0xefa2, "200 Gb/sec (4X HDR)")
			m.addNeuron(at(2+port), 0x7364)
		}
	}
	return m
}

// neuron adds a class device, which the driver makes without a parent, and
// returns the names of its node, its link and its directory.
func (t tree) neuron(index, major int) []string {
	name, numbers := fmt.Sprintf("neuron%d", index), fmt.Sprintf("%d:%d", major, index)
	node, link, dir := "dev/"+name, "sys/class/neuron_device/"+name, "sys/devices/virtual/neuron_device/"+name
	t.link(link, dir)
	t.file(dir+"/dev", numbers)
	t.file(node, numbers)
	t[node].Mode = 0o666
	return []string{node, link, dir}
}

// AddNeuron makes /dev/neuronN under dir, as loading the driver would.
func AddNeuron(dir string, index, major int) error {
	t := tree{}
	t.neuron(index, major)
	return t.write(dir)
}

// RemoveNeuron takes away /dev/neuronN and its class device, and leaves its PCI function.
func RemoveNeuron(dir string, index int) error {
	var errs []error
	for _, name := range (tree{}).neuron(index, NeuronMajor) {
		errs = append(errs, os.RemoveAll(filepath.Join(dir, name)))
	}
	return errors.Join(errs...)
}
