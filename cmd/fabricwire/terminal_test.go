package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/internal/output/terminal/terminaltest"
	"github.com/fabricwire/fabricwire/internal/simulate"
)

// hostile would clear a screen in two ways.
const hostile = "x\x1b[2J\u009b2J"

var colour = regexp.MustCompile("\x1b\\[[0-9]+m")

func program(t *testing.T, variable string, args []string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), "fabricwire", args...)
	// The race detector otherwise sleeps for a second at each exit.
	cmd.Env = append(os.Environ(), "TERM=xterm", "NO_COLOR=", "GORACE=atexit_sleep_ms=0", variable)
	return cmd
}

func onTerminal(t *testing.T, variable string, args ...string) string {
	return terminaltest.Shown(t, 100, func(screen *os.File) {
		cmd := program(t, variable, args)
		cmd.Stdout, cmd.Stderr = screen, screen
		_ = cmd.Run() // findings make it fail
	})
}

func TestOnlyATerminalGetsColourAndNobodyElseWritesEscapes(t *testing.T) {
	root := t.TempDir()
	machine, _ := simulate.Lookup("c5n.18xlarge")
	machine.NICs[0].IBName, machine.NICs[0].Ports[0].State = hostile, "1: DOWN"
	if err := machine.Write(root); err != nil {
		t.Fatal(err)
	}
	manifest := filepath.Join(root, hostile)
	pod := "{kind: Pod, metadata: {name: p}, spec: {containers: [{name: c, securityContext: {privileged: true}, resources: {limits: {vpc.amazonaws.com/efa: 1}}}]}}"
	if err := os.WriteFile(manifest, []byte(pod), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		args     []string
		coloured bool
	}{
		{[]string{"list", "--root", root}, true},
		{[]string{"list", "--root", root, "-o", "tree"}, true},
		{[]string{"doctor", "--root", root}, true},
		{[]string{"check", "--root", root}, true},
		{[]string{"lint", manifest}, true},
		{[]string{"migrate", manifest}, true},
		{[]string{"list", "--root", root, "-o", "json"}, false},
		{[]string{"list", "--root", root, "-o", "yaml"}, false},
		{[]string{"list", "--" + hostile}, false},
	} {
		out, _ := program(t, "NO_COLOR=", c.args).CombinedOutput()
		piped := string(out)
		if !strings.Contains(piped, "[2J") || strings.ContainsAny(piped, "\x1b\u009b") {
			t.Errorf("%q wrote to a pipe\n%q", c.args, piped)
		}
		if shown := onTerminal(t, "NO_COLOR=", c.args...); colour.ReplaceAllString(shown, "") != piped || colour.MatchString(shown) != c.coloured {
			t.Errorf("%q wrote to a terminal\n%q\nand to a pipe\n%q", c.args, shown, piped)
		}
	}
}

func TestATerminalCanDeclineColour(t *testing.T) {
	for variable, want := range map[string]bool{"NO_COLOR=": true, "NO_COLOR=1": false, "TERM=dumb": false} {
		if shown := onTerminal(t, variable, "list", "--simulate=c5n.18xlarge"); !strings.Contains(shown, "active") || colour.MatchString(shown) != want {
			t.Errorf("with %s it wrote %q", variable, shown)
		}
	}
}

func TestFlagsFitTheTerminal(t *testing.T) {
	_, flags, _ := strings.Cut(onTerminal(t, "NO_COLOR=", "list", "--help"), "Flags:")
	if !strings.Contains(flags, "trn2.48xlarge") || regexp.MustCompile(`.{101}`).MatchString(flags) {
		t.Errorf("in 100 columns it wrote%s", flags)
	}
}

func TestCaptureWritesNoArchiveToATerminal(t *testing.T) {
	if shown := onTerminal(t, "NO_COLOR=", "capture", "--simulate=c5n.18xlarge"); !strings.HasPrefix(shown, "fabricwire: standard output is a terminal") {
		t.Errorf("it wrote %.200q", shown)
	}
}
