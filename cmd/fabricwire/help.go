package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/fabricwire/fabricwire/internal/terminal"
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

// addHelp adds cobra's own commands, and fits the flags' text to the terminal.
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
	}
	// A usage template would link text/template's reflection into the binary, and with it every method.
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
