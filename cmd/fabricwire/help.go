package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/fabricwire/fabricwire/internal/output/terminal"
)

// builtInExamples are for the commands that cobra adds.
var builtInExamples = map[string]string{
	"help":       "  fabricwire help cdi generate",
	"completion": "  source <(fabricwire completion bash)",
	"bash":       "  fabricwire completion bash > /etc/bash_completion.d/fabricwire",
	"zsh":        `  fabricwire completion zsh > "${fpath[1]}/_fabricwire"`,
	"fish":       "  fabricwire completion fish > ~/.config/fish/completions/fabricwire.fish",
	"powershell": "  fabricwire completion powershell | Out-String | Invoke-Expression",
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, cmd := range commands {
		cmd.GroupID = title
	}
	root.AddCommand(commands...)
}

// addHelp adds cobra's own commands, makes wrong usage of any command an error that
// says what it wants, and fits the flags' text to the terminal.
func addHelp(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd("completion")
	for _, cmd := range commandTree(root) {
		if cmd.Example == "" {
			cmd.Example = builtInExamples[cmd.Name()]
		}
		// Cobra takes an unknown subcommand for a wish for help, unless its parent can run.
		if cmd.HasParent() && !cmd.Runnable() {
			cmd.Args, cmd.RunE = cobra.NoArgs, func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
		if cmd.Name() == "help" {
			cmd.Args = namesACommand
		} else if _, wanted, takesSome := strings.Cut(cmd.Use, " "); takesSome && cmd.Args != nil {
			cmd.Args = cobra.MatchAll(notMissing(wanted, cmd.Args), cmd.Args)
		}
	}
	// A usage template could wrap too, but its reflection keeps the linker from dropping unused methods.
	standard := root.UsageFunc()
	root.SetUsageFunc(func(cmd *cobra.Command) error {
		out := cmd.OutOrStderr()
		var usage strings.Builder
		cmd.SetOut(&usage)
		defer cmd.SetOut(out)
		if err := standard(cmd); err != nil {
			return err
		}
		_, err := out.Write([]byte(wrapFlags(usage.String(), cmd.LocalFlags(), terminal.Width(os.Stdout))))
		return err
	})
}

func namesACommand(help *cobra.Command, args []string) error {
	_, _, err := help.Root().Find(args)
	return err
}

// notMissing names the argument that cobra would only count.
func notMissing(wanted string, valid cobra.PositionalArgs) cobra.PositionalArgs {
	required, _, _ := strings.Cut(wanted, " [")
	return func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 && valid(cmd, args) != nil {
			return fmt.Errorf("%s needs %s", cmd.Name(), strings.TrimSuffix(required, "..."))
		}
		return nil
	}
}

func wrapFlags(usage string, flags *pflag.FlagSet, columns int) string {
	return strings.Replace(usage, strings.TrimSpace(flags.FlagUsages()), strings.TrimSpace(flags.FlagUsagesWrapped(columns)), 1)
}

// commandTree returns cmd and every command below it.
func commandTree(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, child := range cmd.Commands() {
		all = append(all, commandTree(child)...)
	}
	return all
}
