// Package cross_test runs the builds for other processors under qemu-user.
package cross_test

import (
	"debug/elf"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/test/lab"
)

type build struct {
	arch, qemu string
	machine    elf.Machine
}

var builds = []build{{"amd64", "x86_64", elf.EM_X86_64}, {"arm64", "aarch64", elf.EM_AARCH64}, {"ppc64le", "ppc64le", elf.EM_PPC64}}

func TestEveryProcessorGivesTheSameAnswers(t *testing.T) {
	if testing.Short() {
		t.Skip("compiles the product three times")
	}
	repository, err := lab.Repository()
	must(t, err)
	must(t, lab.Debian(t.Context(), "make", "qemu-user-static"))
	run(t, "make", "-C", repository, "cross")
	binary := func(b build) string { return filepath.Join(repository, "dist", "fabricwire-linux-"+b.arch) }

	for _, b := range builds {
		file, err := elf.Open(binary(b))
		must(t, err)
		if static := file.Section(".interp") == nil; file.Machine != b.machine || !static {
			t.Errorf("the %s build is for %s, static: %t", b.arch, file.Machine, static)
		}
		must(t, file.Close())
	}

	// On disk, so that the system calls, whose numbers and structures differ by processor, are real.
	for name, node := range map[string]string{"p5.48xlarge": "/dev/infiniband/uverbs31", "infiniband": "/dev/infiniband/rdma_cm"} {
		machine, err := simulate.Lookup(name)
		must(t, err)
		root := t.TempDir()
		must(t, machine.Write(root))
		for _, command := range []string{"list -o json", "cdi generate --memlock --hook-path /usr/bin/fabricwire"} {
			var want string
			for i, b := range builds {
				got := run(t, "qemu-"+b.qemu+"-static", slices.Concat([]string{binary(b)}, strings.Fields(command), []string{"--root", root})...)
				if i == 0 {
					want = got
				}
				if got != want || !strings.Contains(got, node) {
					t.Errorf("%s on %s for %s lacks %s or differs from amd64:\n%s", command, b.arch, name, node, got)
				}
			}
		}
	}
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return string(out)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
