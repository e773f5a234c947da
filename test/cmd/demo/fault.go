package main

import (
	"os"
	"time"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/test/lab"
)

// breakWhile takes the verbs device from the machine's first card while the file
// exists. The hardware is in the lab's namespaces, out of the user's reach. It returns only on a failure.
func breakWhile(file, name string) error {
	machine, err := simulate.Lookup(name)
	for broken := false; err == nil; time.Sleep(200 * time.Millisecond) {
		_, missing := os.Stat(file)
		switch wanted := missing == nil; {
		case wanted && !broken:
			broken, err = true, simulate.Remove(lab.HardwareRoot, machine.NICs[0])
		case !wanted && broken:
			broken, err = false, simulate.Add(lab.HardwareRoot, machine.NICs[0])
		}
	}
	return err
}
