package main

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// exampleCall matches one call in a line of shell, as far as its next operator.
var exampleCall = regexp.MustCompile(`(?m)(?:^ +(?:/\w+/)?|[|&] |-- |<\(|(kubectl ))fabricwire ((?:\$\(\w+\)|[^|<>&#)\n])*)`)

// parseCall does all that precedes a command's work.
func parseCall(args []string) (*cobra.Command, error) {
	cmd, rest, err := newRootCommand().Find(args)
	if err != nil {
		return nil, err
	}
	if err := cmd.ParseFlags(rest); err != nil {
		return nil, err
	}
	return cmd, errors.Join(cmd.ValidateArgs(cmd.Flags().Args()), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
}

func TestEveryCommandHasAnExampleThatParses(t *testing.T) {
	for _, cmd := range commandTree(newRootCommand()) {
		shown := false
		for _, call := range exampleCall.FindAllStringSubmatch(cmd.Example, -1) {
			args := strings.Fields(call[2])
			if asPlugin := call[1] != ""; asPlugin && strings.HasPrefix(call[2], "-") {
				args = append([]string{"status"}, args...)
			}
			called, err := parseCall(args)
			if err != nil {
				t.Errorf("%s: fabricwire %s: %v", cmd.CommandPath(), call[2], err)
				continue
			}
			shown = shown || strings.HasPrefix(called.CommandPath(), cmd.CommandPath())
		}
		if !shown || !strings.Contains(cmd.UsageString(), "Examples:\n"+cmd.Example) {
			t.Errorf("%s --help shows no example of it", cmd.CommandPath())
		}
	}
}
