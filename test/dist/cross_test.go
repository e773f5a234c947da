package dist_test

import (
	"debug/elf"
	"os"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// architecture has a processor's names in Go, in Debian, and in rpm and QEMU.
type architecture struct {
	goarch, debian, gnu string
	machine             elf.Machine
}

// architectures are those of the release under test. Each takes minutes to compile, so only FULL=1 has them all.
var architectures = []architecture{
	{"amd64", "amd64", "x86_64", elf.EM_X86_64},
	{"arm64", "arm64", "aarch64", elf.EM_AARCH64},
}

func chooseArchitectures() error {
	if lab.Full() {
		architectures = append(architectures, architecture{"ppc64le", "ppc64el", "ppc64le", elf.EM_PPC64})
		return nil
	}
	return os.Setenv("MAKEFLAGS", `ARCHITECTURES=amd64\ arm64`)
}

func TestEveryProcessorGivesTheSameAnswers(t *testing.T) {
	r := build(t)
	testkit.Must(t, lab.Debian(t.Context(), "qemu-user-static"))
	emulate := func(a architecture, command string, args ...string) string {
		return sh(t, ".", "qemu-"+a.gnu+`-static "$1" `+command, append([]string{r.binary(a.goarch)}, args...)...)
	}
	for _, a := range architectures {
		file, err := elf.Open(r.binary(a.goarch))
		testkit.Must(t, err)
		if static := file.Section(".interp") == nil; file.Machine != a.machine || !static {
			t.Errorf("the %s build is for %s, static: %t", a.goarch, file.Machine, static)
		}
		testkit.Must(t, file.Close())
		contains(t, emulate(a, "--version"), " "+r.stamp(t)+"\n")
	}

	// On disk, so that the system calls, whose numbers and structures differ by processor, are real.
	for name, node := range map[string]string{"p5.48xlarge": "/dev/infiniband/uverbs31", "infiniband": "/dev/infiniband/rdma_cm"} {
		machine, err := simulate.Lookup(name)
		testkit.Must(t, err)
		root := t.TempDir()
		testkit.Must(t, machine.Write(root))
		for _, command := range []string{"list -o json", "cdi generate --memlock --hook-path /usr/bin/fabricwire"} {
			var want string
			for i, a := range architectures {
				got := emulate(a, command+` --root "$2"`, root)
				if i == 0 {
					want = got
				}
				if got != want || !strings.Contains(got, node) {
					t.Errorf("%s on %s for %s lacks %s or differs from amd64:\n%s", command, a.goarch, name, node, got)
				}
			}
		}
	}
}
