package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/fabricwire/fabricwire/internal/testkit/referencetest"
)

// A flagRow is a flag as the reference shows it.
type flagRow struct{ name, spelling, value, usage string }

func flagRows(cmd *cobra.Command) (rows []flagRow) {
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
		rows = append(rows, flagRow{flag.Name, strings.TrimSpace(spelling), strings.Trim(value, "[]"), usage})
	})
	return rows
}

func flagTable(rows []flagRow) string {
	var cells [][]string
	for _, row := range rows {
		cells = append(cells, []string{referencetest.Code(row.spelling), referencetest.Code(row.value), row.usage})
	}
	return referencetest.Table([]string{"Flag", "Default", "Meaning"}, cells)
}

// commonFlags returns, for each name, the row that most commands have, if several do.
func commonFlags(commands []*cobra.Command) map[string]flagRow {
	uses, common := map[flagRow]int{}, map[string]flagRow{}
	for _, cmd := range commands {
		for _, row := range flagRows(cmd) {
			if uses[row]++; uses[row] > max(1, uses[common[row.name]]) {
				common[row.name] = row
			}
		}
	}
	return common
}

func TestReferenceListsEveryFlag(t *testing.T) {
	commands := slices.DeleteFunc(commandTree(newRootCommand()), func(cmd *cobra.Command) bool {
		_, builtIn := builtInExamples[cmd.Name()]
		return builtIn || cmd.HasSubCommands()
	})
	common := commonFlags(commands)
	byName := func(a, b flagRow) int { return strings.Compare(a.name, b.name) }
	sections := []string{"### Common flags\n\n" + flagTable(slices.SortedFunc(maps.Values(common), byName))}
	for _, cmd := range commands {
		var own []flagRow
		var shared []string
		for _, row := range flagRows(cmd) {
			if row == common[row.name] {
				shared = append(shared, "--"+row.name)
			} else {
				own = append(own, row)
			}
		}
		section := fmt.Sprintf("### %s\n\n`%s %s`: %s.\n", cmd.CommandPath(), cmd.Parent().CommandPath(), cmd.Use, cmd.Short)
		if own != nil {
			section += "\n" + flagTable(own)
		}
		if shared != nil {
			section += "\n[Common flags](#common-flags): " + referencetest.Code(shared...) + ".\n"
		}
		sections = append(sections, section)
	}
	referencetest.Section(t, "Commands", strings.Join(sections, "\n"))
}
