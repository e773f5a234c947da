package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/cordon"
	"github.com/fabricwire/fabricwire/internal/cluster/cordoning"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/output/terminal"
)

const deviceNamesHelp = "A DEVICE is a name as status and list show it, a verbs name, a PCI address or a network interface."

func newCordonCommand() *cobra.Command {
	var reason string
	cmd := &cobra.Command{
		Use:   "cordon NODE [DEVICE...]",
		Short: "Keep new pods off some devices of a node, or off all of them",
		Long: "Keep new pods off some devices of a node, or off all of them. Pods that hold them keep running.\n\n" +
			deviceNamesHelp + "\nThe cordon is an annotation of the Node, so it outlasts restarts and reboots.",
		Example: "  fabricwire cordon gpu-2 mlx5_3 --reason bad-cable\n  fabricwire cordon gpu-2 --reason firmware-update",
		PreRunE: func(*cobra.Command, []string) error {
			if err := cordon.CheckReason(reason); err != nil {
				return usagef("--reason: %w", err)
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&reason, "reason", "", "`text` that status and the metrics show with the cordon (required)")
	return changesCordons(cmd, func(c cordoning.Client, ctx context.Context, node string, devices []string) ([]string, error) {
		return c.Cordon(ctx, node, devices, reason)
	})
}

func newUncordonCommand() *cobra.Command {
	return changesCordons(&cobra.Command{
		Use:     "uncordon NODE [DEVICE...]",
		Short:   "Lift the cordons of some devices of a node, or all its cordons",
		Long:    "Lift the cordons of some devices of a node, or all its cordons.\n\n" + deviceNamesHelp,
		Example: "  fabricwire uncordon gpu-2 mlx5_3\n  fabricwire uncordon gpu-2",
	}, cordoning.Client.Uncordon)
}

// changesCordons adds what cordon and uncordon have in common.
func changesCordons(cmd *cobra.Command, change func(cordoning.Client, context.Context, string, []string) ([]string, error)) *cobra.Command {
	var kube kubeFlags
	var client cordoning.Client
	var timeout time.Duration
	cmd.Args, cmd.ValidArgsFunction = cobra.MinimumNArgs(1), cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if client.Client, err = kube.client(); err != nil {
			return err
		}
		defaults := api.Defaults()
		client.Driver = readiness.Driver{Name: kube.driverName, Resources: []string{defaults[api.EFA], defaults[api.RDMA]}}
		ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
		defer cancel()
		done, err := change(client, ctx, args[0], args[1:])
		if err != nil {
			return err
		}
		page := terminal.NewPage(cmd.OutOrStdout())
		for _, line := range done {
			page.Linef("%s", line)
		}
		return page.Flush()
	}
	flags := cmd.Flags()
	kube.register(flags)
	flags.StringVar(&kube.context, "context", "", "`name` of the kubeconfig's context")
	flags.StringVar(&client.PluginNamespace, "plugin-namespace", "", "`namespace` of the plugin's pods, which know the devices that are in no ResourceSlice; by default any")
	flags.DurationVar(&timeout, "timeout", time.Minute, "how long to wait for the API server")
	return cmd
}
