package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/fabricwire/fabricwire/internal/testkit/referencetest"
)

func TestReferenceListsEveryFlag(t *testing.T) {
	var sections []string
	for _, cmd := range commandTree(newRootCommand()) {
		if _, builtIn := builtInExamples[cmd.Name()]; builtIn || cmd.HasSubCommands() {
			continue
		}
		var rows [][]string
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			placeholder, usage := pflag.UnquoteUsage(flag)
			spelling, value := "--"+flag.Name+" "+placeholder, flag.DefValue
			if flag.NoOptDefVal != "" && placeholder != "" {
				spelling = fmt.Sprintf("--%s[=%s]", flag.Name, placeholder)
			}
			if flag.Shorthand != "" {
				spelling = "-" + flag.Shorthand + ", " + spelling
			}
			if slices.Contains([]string{"false", "0", "0s", "[]"}, value) {
				value = ""
			}
			rows = append(rows, []string{referencetest.Code(strings.TrimSpace(spelling)), referencetest.Code(strings.Trim(value, "[]")), usage})
		})
		section := fmt.Sprintf("### %s\n\n`%s %s`: %s.\n", cmd.CommandPath(), cmd.Parent().CommandPath(), cmd.Use, cmd.Short)
		if rows != nil {
			section += "\n" + referencetest.Table([]string{"Flag", "Default", "Meaning"}, rows)
		}
		sections = append(sections, section)
	}
	referencetest.Section(t, "Commands", strings.Join(sections, "\n"))
}
