package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/selection"
	"github.com/fabricwire/fabricwire/internal/host/access"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/node/pools"
	"github.com/fabricwire/fabricwire/internal/output/listing"
)

func newListCommand() *cobra.Command {
	var host hostFlags
	var driver driverChoice
	output := oneOf("table", "wide", "tree", "json", "yaml")
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "Show this machine's RDMA devices, and what was skipped and why",
		Example: "  fabricwire list\n  fabricwire list --simulate p5.48xlarge -o tree",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// Only root may read a card's VPD, which tells NVLink's managers from network cards.
			if err := access.Raise(); err != nil {
				return err
			}
			served, err := driver.cards()
			if err != nil {
				return err
			}
			host.filter = host.filter.Over(served)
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
	driver.register(cmd.Flags())
	cmd.Flags().VarP(output, "output", "o", "form of the output")
	return cmd
}

// driverChoice has the node command's flags that say which cards it serves, so that in the driver's pod their twins do.
type driverChoice struct {
	offer            apiFlags
	kubeletDir, name string
}

func (c *driverChoice) register(flags *pflag.FlagSet) {
	c.offer.registerFile(flags)
	flags.StringVar(&c.name, "driver-name", api.DefaultDriver, "`name` of the DRA driver")
	flags.StringVar(&c.kubeletDir, "kubelet-dir", "/var/lib/kubelet", "the kubelet's root `directory`")
}

func (c *driverChoice) cards() (selection.Filter, error) {
	plan, _, err := c.offer.plan(pools.Plan{}, selection.Filter{})
	if err != nil || len(plan.ByLabel) == 0 {
		return plan.Cards, err
	}
	return plan.CardsOn(lastLabels(c.kubeletDir, c.name)), nil
}
