// Package efa_test runs the real efa driver, libfabric and Open MPI on emulated cards.
package efa_test

import (
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/vm"
)

// guest is one virtual machine with two cards, and no Kubernetes.
type guest struct {
	*vm.Machine
	stacks []vm.Stack
}

// TestOneGuest shares a boot among its steps, each of which leaves the cards as it found them.
func TestOneGuest(t *testing.T) {
	opts := vm.EFAOptions{Libfabric2: lab.Full(), MPI: lab.Full()}
	vm.RunEFAGuest(t, opts, func(t *testing.T, m *vm.Machine) {
		g := guest{m, opts.Stacks()}
		t.Run("the simulator has the real sysfs", g.sysfs)
		t.Run("traffic", g.traffic)
		t.Run("containers", g.containers)
		t.Run("lost packets", g.loss)
		t.Run("a slow card", g.slow)
		t.Run("list with a hung card", g.listHung)
		t.Run("check", g.check)
		t.Run("advice", g.advice)
	})
}

func wantText(t *testing.T, out string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(out, text) {
			t.Errorf("want %q in:\n%s", text, out)
		}
	}
}
