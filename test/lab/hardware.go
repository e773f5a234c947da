package lab

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

// SetMachine is that of the first node.
func (l *Lab) SetMachine(t T, name string) simulate.Machine {
	t.Helper()
	return l.first.SetMachine(t, name)
}

// HardwareRoot is the directory in which package simulate changes the node's hardware.
func (n *Node) HardwareRoot() string { return n.Path(HardwareRoot) }

// SetMachine replaces the simulated hardware, and has the driver forget the old. With an empty name, the node has no RDMA at all.
func (n *Node) SetMachine(t T, name string) simulate.Machine {
	t.Helper()
	root := n.HardwareRoot()
	defer n.ForgetCards(t)
	// sys itself stays, since the driver has it mounted.
	sys := filepath.Join(root, "sys")
	testkit.Must(t, os.MkdirAll(sys, 0o755))
	contents, err := filepath.Glob(sys + "/*")
	neurons, globErr := filepath.Glob(root + "/dev/neuron*")
	testkit.Must(t, errors.Join(err, globErr))
	for _, path := range append(append(contents, neurons...), root+"/dev/infiniband") {
		testkit.Must(t, os.RemoveAll(path))
	}
	if name == "" {
		return simulate.Machine{}
	}
	machine, err := simulate.Lookup(name)
	testkit.Must(t, err)
	testkit.Must(t, machine.Write(root))
	return machine
}

// ForgetCards has the driver accept the loss of every card that the node no longer has.
func (n *Node) ForgetCards(t T) {
	t.Helper()
	records, err := filepath.Glob(n.Path(n.lab.Options.KubeletDir) + "/plugins/*/cards/*/*.json")
	testkit.Must(t, err)
	for _, record := range records {
		testkit.Must(t, os.RemoveAll(record))
	}
}
