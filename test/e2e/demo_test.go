package e2e_test

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

func makeDemo(t *testing.T, variables ...string) *exec.Cmd {
	if testing.Short() {
		t.Skip("starts a cluster")
	}
	return exec.CommandContext(t.Context(), "make", append([]string{"--directory=../..", "demo"}, variables...)...)
}

func TestDemoShowsAPodWithFourEFAsUnderOneRoot(t *testing.T) {
	out, err := makeDemo(t).CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	slice, rest, _ := strings.Cut(string(out), "Its claim was given")
	roots := regexp.MustCompile(`pci0000:\w+`).FindAllString(rest, -1)
	if len(roots) != 4 || strings.Count(rest, roots[0]) != 4 {
		t.Errorf("the claim's devices are under %q, want 4 under one root", roots)
	}
	if nodes := regexp.MustCompile(`(?m)^crw-rw-rw- .* 231, +\d+ .* uverbs\d+$`).FindAllString(rest, -1); len(nodes) != 4 {
		t.Errorf("the pod saw %q, want 4 verbs nodes", nodes)
	}
	limit := "unlimited"
	if lowered := regexp.MustCompile(`the demo sets (\d+)`).FindStringSubmatch(slice); lowered != nil {
		limit = lowered[1]
	}
	if !regexp.MustCompile(`Max locked memory +` + limit + ` `).MatchString(rest) {
		t.Errorf("the pod's memlock is not %s", limit)
	}
	if !strings.Contains(slice, "ResourceSlice has 32 EFAs") {
		t.Error("the slice is not shown")
	}
	t.Logf("%s", out)
}

func TestDemoKeepsTheClusterUntilInterrupted(t *testing.T) {
	cmd := makeDemo(t, "MACHINE=infiniband", "KEEP=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	interrupt := func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGINT) }
	cmd.Cancel = interrupt
	stdout, err := cmd.StdoutPipe()
	testkit.Must(t, err)
	cmd.Stderr = os.Stderr
	testkit.Must(t, cmd.Start())

	lines := bufio.NewScanner(stdout)
	for lines.Scan() && !strings.HasPrefix(lines.Text(), "export KUBECONFIG=") {
		t.Log(lines.Text())
	}
	export := lines.Text()
	const until = `
until_shown() { timeout 180 sh -c "until $1 2>&1 | grep -- '$2'; do sleep 0.5; done"; }
`
	// Each command that the demo prints, and what shows that it worked.
	for _, proof := range []string{
		" | grep 'driver: fabricwire.io'",
		" | grep '0 degraded, 1 ready' && helm status --namespace fabricwire fabricwire",
		// The next fault makes the driver look at once.
		"",
		"\nuntil_shown 'fabricwire status' uverbs-missing; until_shown 'fabricwire status' 'link-degraded.*mlx5_0'",
		"\nuntil_shown 'fabricwire status' 'cordoned.*a test'",
		"\n! fabricwire status | grep 'a test'",
		"\nuntil_shown 'kubectl get resourceslices -o yaml' 'string: mine'",
		"\nuntil_shown 'kubectl logs all-cards' uverbs; test $(kubectl logs all-cards | grep -c uverbs) = 11",
	} {
		if !lines.Scan() {
			t.Fatalf("the demo ended early: %v", cmd.Wait())
		}
		script := export + " HOME=" + t.TempDir() + until + lines.Text() + proof
		if out, err := exec.CommandContext(t.Context(), "sh", "-ec", script).CombinedOutput(); err != nil {
			t.Errorf("%s%s: %v\n%s", lines.Text(), proof, err, out)
		}
	}

	testkit.Must(t, interrupt())
	last, err := io.ReadAll(stdout)
	testkit.Must(t, err)
	_ = cmd.Wait() // make reports the interrupt as a failure
	if !strings.Contains(string(last), "The cluster is gone") {
		t.Errorf("after Ctrl-C the demo printed %q", last)
	}
	kubeconfig := strings.TrimPrefix(strings.Fields(export)[1], "KUBECONFIG=")
	if _, err := os.Stat(kubeconfig); err == nil {
		t.Errorf("%s is left", kubeconfig)
	}
}

func TestDemoListsTheMachinesForOneThatItLacks(t *testing.T) {
	out, err := makeDemo(t, "MACHINE=infinband").CombinedOutput()
	if err == nil || !regexp.MustCompile(`unknown machine "infinband"; choose from .*infiniband`).Match(out) {
		t.Errorf("%v\n%s", err, out)
	}
}
