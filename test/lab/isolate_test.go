package lab_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fabricwire/fabricwire/test/lab"
)

var scribbles = []string{"/etc/lab-scribble", "/run/lab-scribble", "/var/lib/lab-scribble", "/var/log/lab-scribble", "/opt/lab-scribble", "/dev/lab-scribble"}

func TestMain(m *testing.M) {
	if _, inside := lab.Inside(); inside {
		scribble()
	}
	if slices.Contains(os.Args, "caller") {
		_ = lab.Isolate(context.Background(), lab.Kit{}, nil, os.Stdout, os.Stderr)
		return
	}
	m.Run()
}

// scribble does to its surroundings what a node does, says so, and stays.
func scribble() {
	for _, path := range scribbles {
		if err := os.WriteFile(path, nil, 0o644); err != nil {
			panic(err)
		}
	}
	roots, _ := filepath.Glob("/sys/fs/cgroup/*/cgroup.procs")
	for _, root := range roots {
		if err := os.MkdirAll(filepath.Dir(root)+"/lab-scribble/pod", 0o755); err != nil {
			panic(err)
		}
	}
	fmt.Println("scribbled")
	time.Sleep(time.Hour)
}

func scribbledCgroups(t *testing.T) string {
	t.Helper()
	// find fails if another lab removes a cgroup meanwhile.
	out, _ := exec.CommandContext(t.Context(), "find", "/sys/fs/cgroup", "-name", "lab-scribble").Output()
	return string(out)
}

func TestHostIsLeftAsItWasWhenTheCallerIsKilled(t *testing.T) {
	caller := exec.CommandContext(t.Context(), os.Args[0], "caller")
	caller.Stderr = os.Stderr
	stdout, err := caller.StdoutPipe()
	if err == nil {
		err = caller.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	if line, err := bufio.NewReader(stdout).ReadString('\n'); line != "scribbled\n" {
		t.Fatalf("the lab printed %q: %v", line, err)
	}
	if during := scribbledCgroups(t); during == "" || strings.Count(during, "/fabricwire-lab-") != strings.Count(during, "\n") {
		t.Errorf("the lab's cgroups are not all under its own:\n%s", during)
	}

	_ = caller.Process.Kill()
	// The pipe closes when the last of the lab's processes has gone.
	_, _ = io.Copy(io.Discard, stdout)
	_ = caller.Wait()
	if left := scribbledCgroups(t); left != "" {
		t.Errorf("cgroups are left:\n%s", left)
	}
	for _, path := range scribbles {
		if _, err := os.Stat(path); err == nil {
			t.Errorf("%s reached the host", path)
		}
	}
}
