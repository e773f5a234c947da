package hook

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/grant"
)

var start = unix.Rlimit{Cur: 8 << 10, Max: 32 << 10}

// spawn returns a waiting process with the limit start, in those new namespaces.
func spawn(t *testing.T, namespaces uintptr) int {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sleep", "600")
	if namespaces != 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces}
		if os.Geteuid() != 0 {
			cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		}
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	if err := unix.Prlimit(cmd.Process.Pid, unix.RLIMIT_MEMLOCK, &start, nil); err != nil {
		t.Fatal(err)
	}
	return cmd.Process.Pid
}

func limitOf(t *testing.T, pid int) (limit unix.Rlimit) {
	t.Helper()
	if err := unix.Prlimit(pid, unix.RLIMIT_MEMLOCK, nil, &limit); err != nil {
		t.Fatal(err)
	}
	return limit
}

func stateOf(t *testing.T, pid int, config string) string {
	t.Helper()
	bundle := t.TempDir()
	if err := os.WriteFile(filepath.Join(bundle, "config.json"), []byte(config), 0o644); err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf(`{"id": "c1", "status": "creating", "pid": %d, "bundle": %q}`, pid, bundle)
}

func TestTheLimitIsRaisedButNeverLoweredOrOverridden(t *testing.T) {
	raised := unix.Rlimit{Cur: 16 << 10, Max: start.Max}
	for name, test := range map[string]struct {
		limit  grant.Memlock
		config string
		want   unix.Rlimit
		nodes  []string
	}{
		"raised":         {16 << 10, `{"process": {"rlimits": [{"type": "RLIMIT_NOFILE"}]}}`, raised, nil},
		"already higher": {4 << 10, `{}`, start, nil},
		"user's ulimit":  {16 << 10, `{"process": {"rlimits": [{"type": "RLIMIT_MEMLOCK"}]}}`, start, nil},
		"its node":       {16 << 10, `{"linux": {"devices": [{"path": "/dev/b"}]}}`, raised, []string{"/dev/a", "/dev/b"}},
		"another's node": {16 << 10, `{"linux": {"devices": [{"path": "/dev/c"}]}}`, start, []string{"/dev/a", "/dev/b"}},
	} {
		t.Run(name, func(t *testing.T) {
			pid := spawn(t, unix.CLONE_NEWNS)
			err := Call{Limit: test.limit, For: test.nodes}.Run(strings.NewReader(stateOf(t, pid, test.config)), func(note string) { t.Error(note) })
			if got := limitOf(t, pid); err != nil || got != test.want {
				t.Errorf("got %+v, %v; want %+v", got, err, test.want)
			}
		})
	}
}

func TestALowHardLimitIsNamedAndTheContainerStillStarts(t *testing.T) {
	pid := spawn(t, unix.CLONE_NEWNS)
	input := strings.NewReader(stateOf(t, pid, "{}"))
	var notes string
	ceiling := filepath.Join(t.TempDir(), "ceiling")
	done := make(chan error)
	go func() {
		done <- withoutSysResource(func() error {
			return Call{Limit: grant.Unlimited, CeilingFile: ceiling}.Run(input, func(note string) { notes += note })
		})
	}()
	if err := <-done; err != nil {
		t.Fatal(err)
	}
	if got := limitOf(t, pid); got.Cur != start.Max || !strings.Contains(notes, "32768 bytes, the runtime's hard limit") {
		t.Errorf("got %+v and the note %q", got, notes)
	}
	if _, err := os.Stat(ceiling); err != nil {
		t.Errorf("the ceiling is not marked: %v", err)
	}
}

func TestAContainerWithANetworkOfItsOwnIsRefusedOnRequest(t *testing.T) {
	call := Call{HostNetwork: true}
	if err := call.Run(strings.NewReader(stateOf(t, spawn(t, unix.CLONE_NEWNS), "{}")), nil); err != nil {
		t.Errorf("on the host's network: %v", err)
	}
	err := call.Run(strings.NewReader(stateOf(t, spawn(t, unix.CLONE_NEWNS|unix.CLONE_NEWNET), "{}")), nil)
	if !errors.Is(err, grant.ErrExclusiveNetns) {
		t.Errorf("on its own network: %v", err)
	}
}

// withoutSysResource spoils its thread, which therefore stays locked and ends with the goroutine.
func withoutSysResource(f func() error) error {
	runtime.LockOSThread()
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Effective &^= 1 << unix.CAP_SYS_RESOURCE
	if err := unix.Capset(&header, &sets[0]); err != nil {
		return err
	}
	return f()
}

func TestOnlyTheContainerBeingCreatedIsChanged(t *testing.T) {
	container, bystander, host := spawn(t, unix.CLONE_NEWNS), spawn(t, unix.CLONE_NEWNS), spawn(t, 0)
	valid := stateOf(t, container, "{}")
	for input, want := range map[string]string{
		"":                              "it is empty",
		"pid: 1":                        "invalid character",
		stateOf(t, 0, "{}"):             "names no process",
		stateOf(t, host, "{}"):          "not in a container",
		stateOf(t, container, "{"):      "configuration of container c1",
		strings.Repeat(" ", maxState+1): "longer than 16 MiB",
		strings.Replace(valid, "creating", "running", 1): `status is "running"`,
	} {
		if err := (Call{Limit: 16 << 10}).Run(strings.NewReader(input), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q: got %v, want %q", input, err, want)
		}
	}
	if got := limitOf(t, container); got != start {
		t.Errorf("a refused state changed the limit to %+v", got)
	}

	// Annotations are the one part of the state that a container's author writes.
	annotated := strings.TrimSuffix(valid, "}") + fmt.Sprintf(`, "annotations": {"pid": "%d", "x": "\"}, \"pid\": %[1]d"}}`, bystander)
	if err := (Call{Limit: 16 << 10}).Run(strings.NewReader(annotated), nil); err != nil || limitOf(t, container) == start {
		t.Errorf("the container was not changed: %v", err)
	}
	if limitOf(t, bystander) != start || limitOf(t, host) != start {
		t.Error("another process was changed")
	}
}

func TestADamagedStateNeverPassesWithoutAProcess(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		input := []byte(`{"id": "c1", "status": "created", "pid": 7, "bundle": "/b"}`)
		input[random.IntN(len(input))] = byte(random.IntN(128))
		state, err := readState(strings.NewReader(string(input)))
		if err == nil && (state.Pid <= 0 || state.Status != "created") {
			t.Fatalf("%q gave %+v", input, state)
		}
	}
}

func TestTheHookPathIsTheHosts(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct{ root, program, want string }{
		{"/", "/usr/bin/fabricwire", "/usr/bin/fabricwire"},
		{root, root + "/opt/fabricwire", "/opt/fabricwire"},
		{root, root + "-other/fabricwire", ""},
	} {
		if got, err := pathUnder(test.root, test.program); got != test.want || (err == nil) != (got != "") {
			t.Errorf("%+v: got %q, %v", test, got, err)
		}
	}
}
