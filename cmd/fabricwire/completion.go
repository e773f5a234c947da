package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/fabricwire/fabricwire/internal/simulate"
)

// addCompletions lets a shell complete every flag's value, and offer files only
// where one is wanted. A flag's type or the placeholder in its usage says how,
// so a new flag needs nothing here.
func addCompletions(root *cobra.Command) {
	for _, cmd := range commandTree(root) {
		if takesNoArguments := !strings.Contains(cmd.Use, " "); takesNoArguments && cmd.ValidArgsFunction == nil {
			cmd.ValidArgsFunction = cobra.NoFileCompletions
		}
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			// It fails only for a flag that has a completion of its own.
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, completionOf(flag))
		})
	}
}

func completionOf(flag *pflag.Flag) cobra.CompletionFunc {
	words := func(words ...string) cobra.CompletionFunc {
		return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
	}
	if c, isChoice := flag.Value.(*choice); isChoice {
		return words(c.allowed...)
	}
	switch flag.Name {
	case "simulate":
		return words(simulate.Names()...)
	case "memlock":
		return words("unlimited", "inherit")
	case "checks":
		return listOf(layerNames())
	case "context":
		return contexts
	}
	switch placeholder, _ := pflag.UnquoteUsage(flag); placeholder {
	case "":
		return words("true", "false")
	case "directory":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	case "file", "path", "socket":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	}
	return cobra.NoFileCompletions
}

// listOf completes the last word of a list with commas.
func listOf(words []string) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, typed string) (lists []string, _ cobra.ShellCompDirective) {
		before := typed[:strings.LastIndex(typed, ",")+1]
		for _, word := range words {
			if !slices.Contains(strings.Split(before, ","), word) {
				lists = append(lists, before+word)
			}
		}
		return lists, cobra.ShellCompDirectiveNoFileComp
	}
}

func contexts(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	var cluster kubeFlags
	cluster.kubeconfig, _ = cmd.Flags().GetString("kubeconfig")
	config, _ := cluster.config().RawConfig()
	return slices.Sorted(maps.Keys(config.Contexts)), cobra.ShellCompDirectiveNoFileComp
}
