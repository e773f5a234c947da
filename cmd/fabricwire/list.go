package main

import (
	"github.com/spf13/cobra"

	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/output/listing"
)

func newListCommand() *cobra.Command {
	var host hostFlags
	output := oneOf("table", "wide", "tree", "json", "yaml")
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "Show this machine's RDMA devices, and what was skipped and why",
		Example: "  fabricwire list\n  fabricwire list --simulate p5.48xlarge -o tree",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			source, err := host.open()
			if err != nil {
				return err
			}
			snapshot, err := source.Scan()
			if err != nil {
				return err
			}
			snapshot = health.SkipDead(source, snapshot)
			out := cmd.OutOrStdout()
			switch output.value {
			case "json":
				return printJSON(out, snapshot)
			case "yaml":
				return printYAML(out, snapshot)
			case "tree":
				return listing.Tree(out, snapshot)
			}
			return listing.Table(out, snapshot, output.value == "wide")
		},
	}
	host.register(cmd.Flags())
	host.registerNeuron(cmd.Flags())
	host.registerFilter(cmd.Flags())
	cmd.Flags().VarP(output, "output", "o", "form of the output")
	return cmd
}
