package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/host/access"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/node/health"
)

func newForgetCommand() *cobra.Command {
	var config node.Config
	hardware := hostFlags{neuron: true}
	cmd := &cobra.Command{
		Use:   "forget DEVICE...",
		Short: "Accept that a card was removed from this node, so that it no longer counts as lost",
		Long: "Accept that a card was removed from this node, so that it no longer counts as lost.\n\n" +
			"Run it in the driver's pod on that node. A card that comes back is offered again.",
		Example: "  kubectl exec -n fabricwire POD -- fabricwire forget pci-0000-4f-00-0",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) error {
			if err := access.Raise(); err != nil {
				return err
			}
			if err := forget(&config, &hardware, names); err != nil {
				return access.Explain(err)
			}
			for _, name := range names {
				fmt.Fprintf(cmd.OutOrStdout(), "Forgot %s.\n", name)
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&hardware.root, "root", "/", "read the host's sys and dev under this `directory`")
	flags.StringVar(&config.DriverName, "driver-name", api.DefaultDriver, "`name` of the DRA driver")
	flags.StringVar(&config.KubeletDir, "kubelet-dir", "/var/lib/kubelet", "the kubelet's root `directory`")
	return cmd
}

// forget changes nothing unless all the names are those of lost cards.
func forget(config *node.Config, hardware *hostFlags, names []string) error {
	host, err := hardware.scan()
	if err != nil {
		return err
	}
	memory, err := config.Memory()
	if err != nil {
		return err
	}
	known, err := memory.Names()
	if err != nil {
		return err
	}
	for _, name := range names {
		if health.Has(host, name) {
			return fmt.Errorf("device %s is still on this node; `fabricwire doctor` says what is wrong with it, if anything", name)
		}
		if !slices.Contains(known, name) {
			return fmt.Errorf("the driver in %s knows no device %q; `fabricwire status` names the lost ones", config.PluginDir(), name)
		}
	}
	for _, name := range names {
		if err := memory.Forget(name); err != nil {
			return err
		}
	}
	return nil
}
