package access

import (
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAPanicShowsItsStackDespiteTheFileCapability(t *testing.T) {
	if mode := os.Getenv("CRASH"); mode != "" {
		if mode == "shown" {
			ShowStacks()
		}
		go func() { panic("boom") }()
		select {}
	}
	if os.Geteuid() != 0 && os.Getenv("CI") == "" {
		t.Skip("only root can set a file capability")
	}
	program := copyWithCapability(t)
	for mode, want := range map[string]bool{"hidden": false, "shown": true} {
		cmd := exec.CommandContext(t.Context(), program, "-test.run="+t.Name())
		cmd.Env, cmd.Dir = []string{"CRASH=" + mode}, "/"
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65532}}
		out, err := cmd.CombinedOutput()
		if !strings.Contains(string(out), "panic: boom") || strings.Contains(string(out), "crash_test.go") != want {
			t.Errorf("%s: %v:\n%s", mode, err, out)
		}
	}
}

// copyWithCapability returns a copy of this program with cap_dac_override+p, where anyone can run it.
func copyWithCapability(t *testing.T) string {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	// /tmp is often mounted nosuid, which turns file capabilities off.
	dir, err := os.MkdirTemp("/var/tmp", "fabricwire")
	check(err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	self, err := os.ReadFile("/proc/self/exe")
	check(err)
	program := filepath.Join(dir, "program")
	check(os.WriteFile(program, self, 0o755))
	check(os.Chmod(dir, 0o755))
	const revision2 = 0x02000000
	attribute, err := binary.Append(nil, binary.LittleEndian, [5]uint32{revision2, override})
	check(err)
	check(unix.Setxattr(program, "security.capability", attribute, 0))
	return program
}
