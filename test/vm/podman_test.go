package vm_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/vm"
)

const standaloneSpec = "/run/cdi/fabricwire.yaml"

func (s *suite) podman(t *testing.T) {
	s.node.Shell(t, "podman load --quiet --input "+vm.ImageArchive)
	out := s.node.Shell(t, s.documented(t, "install.md", "podman run"))
	if !strings.Contains(out, "rxe0") || strings.Count(out, "rxe") != 1 {
		t.Errorf("want only rxe0, got:\n%s", out)
	}

	// The bystander, which the others name, has a low limit of the user's choice.
	const card = " --device fabricwire.io/device=rxe7 "
	bystander := s.node.Shell(t, "podman run --detach --name bystander --pidfile /run/bystander --ulimit memlock=1048576:1048576"+
		card+vm.Image+" sleep inf >/dev/null; cat /run/bystander")
	run := func(runtime, flags, script string) string {
		return s.node.Shell(t, fmt.Sprintf("podman --runtime=%s run --cap-drop=all --annotation pid=%s --env pid=%[2]s %s %s sh -c '%s'",
			runtime, bystander, flags, vm.Image, script))
	}
	const report = "ulimit -l; " + register64MiB + "; true"
	const loopback = `p="ibv_rc_pingpong -g 1 -n 4 -c -e"; $p -d rxe7 & for try in $(seq 20); do sleep 1; $p -d rxe0 127.0.0.1 && break; done`
	want(t, run("crun", card+"--device fabricwire.io/device=netdev-d0", "ulimit -l; "+loopback), "unlimited", "32768 bytes in")
	if lab.Full() {
		want(t, run("/bin/runc", card, report), "unlimited", registered)
		want(t, s.node.Shell(t, "podman exec bystander sh -c '"+report+"'"), "1024\n"+notRegistered)

		// No hook runs for exec.
		run("crun", card+"--detach --name holder --pidfile /run/holder", "exec sleep inf")
		want(t, s.node.Shell(t, "podman exec holder sh -c 'ulimit -l'; kill -9 $(cat /run/holder)"), "8192")
	}
	want(t, s.node.Shell(t, "grep locked /proc/"+bystander+"/limits; kill -9 "+bystander), " 1048576 ")
}

// specHas waits until the systemd unit has given the standalone device that node.
func (s *suite) specHas(t *testing.T, name, node string) {
	t.Helper()
	s.WaitForLine(t, func() string {
		spec, _ := s.node.Try(t, "cat "+standaloneSpec)
		// One line for each device.
		return strings.ReplaceAll(strings.ReplaceAll(spec, "\n", " "), "- containerEdits:", "\n")
	}, "name: "+name+" ", "path: /dev/infiniband/"+node+" ")
}
