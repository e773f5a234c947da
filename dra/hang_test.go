package dra

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/nri"
)

func TestClaimsAreServedWhileACardsSysfsHangs(t *testing.T) {
	r := newRig(t)
	// Opening a pipe that has no writer blocks in the kernel, as a read of a dead card does.
	state := filepath.Join(r.dir, r.machine.NICs[2].SysPath(), "ports/1/state")
	testkit.Must(t, os.Remove(state))
	testkit.Must(t, syscall.Mkfifo(state, 0o644))
	testkit.Must(t, simulate.Remove(r.dir, r.machine.NICs[3]))
	var writer *os.File
	testkit.Eventually(t, "a read that hangs", func() (reading bool) {
		writer, _ = os.OpenFile(state, os.O_WRONLY|syscall.O_NONBLOCK, 0)
		return writer != nil
	})
	defer writer.Close()

	names := r.names(r.claim("job", "a="+card0), "")
	due, err := r.Due(t.Context(), nri.Container{Namespace: "ml", CDINames: names, CDINamesKnown: true})
	testkit.Must(t, err)
	if want := "metadata:a uverbs0:192"; r.inject(names) != want || summary(due.Edits) != want {
		t.Errorf("CDI gives %q and NRI %q", r.inject(names), summary(due.Edits))
	}
	testkit.Eventually(t, "both faults", func() bool {
		states := r.env.State().Devices
		return states[1].Healthy() && !states[2].Healthy() && !states[3].Healthy()
	})
}
