package main

import (
	"flag"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/fabricwire/fabricwire/internal/simulate"
)

var update = flag.Bool("update", false, "rewrite the expected output in the scripts")

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"fabricwire": main})
}

func TestCommands(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:           "testdata/script",
		UpdateScripts: *update,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"machine": writeMachine,
			"exits":   exitsWith,
		},
	})
}

// machine NAME DIR writes a simulated machine's root.
func writeMachine(ts *testscript.TestScript, _ bool, args []string) {
	machine, err := simulate.Lookup(args[0])
	ts.Check(err)
	ts.Check(machine.Write(ts.MkAbs(args[1])))
}

// exits STATUS COMMAND... runs a command that must fail with that status.
func exitsWith(ts *testscript.TestScript, _ bool, args []string) {
	if err := ts.Exec(args[1], args[2:]...); err == nil || err.Error() != "exit status "+args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
}
