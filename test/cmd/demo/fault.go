package main

import (
	"os"
	"time"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/test/lab"
)

// fault is a change to the hardware, which is in the lab's namespaces and out of the user's reach.
type fault struct {
	// file is the name of the file whose presence asks for it.
	file, effect string
	do, undo     func() error
}

// faultsOf returns those that a machine with cards can have. No two touch the same card.
func faultsOf(m simulate.Machine) []fault {
	const root = lab.HardwareRoot
	first, last := m.NICs[0], m.NICs[len(m.NICs)-1]
	var faults []fault
	// An EFA has neither a rate nor a PCIe link that could change.
	switch {
	case len(m.NICs) == 1 || first.Driver == "efa":
	case first.Device == m.NICs[1].Device:
		faults = append(faults, fault{"slow", "slows the link of " + first.IBName + ", as status shows within 30 s",
			func() error { return simulate.SetRate(root, first, "25 Gb/sec (1X EDR)") },
			func() error { return simulate.SetRate(root, first, first.Ports[0].Rate) }})
	case first.Link.Lanes > 1:
		faults = append(faults, fault{"slow", "narrows the PCIe link of " + first.IBName + ", as status shows within 30 s",
			func() error { return simulate.SetPCIeWidth(root, first, 1) },
			func() error { return simulate.SetPCIeWidth(root, first, first.Link.Lanes) }})
	}
	return append(faults, fault{"broken", "breaks " + last.IBName,
		func() error { return simulate.Remove(root, last) },
		func() error { return simulate.Add(root, last) }})
}

// follow keeps the fault for as long as the file exists. It returns only on a failure.
func (f fault) follow(file string) (err error) {
	for present := false; err == nil; time.Sleep(200 * time.Millisecond) {
		_, missing := os.Stat(file)
		switch wanted := missing == nil; {
		case wanted && !present:
			present, err = true, f.do()
		case !wanted && present:
			present, err = false, f.undo()
		}
	}
	return err
}
