package main

import (
	"github.com/spf13/cobra"

	"github.com/fabricwire/fabricwire/internal/doctor/capture"
	"github.com/fabricwire/fabricwire/internal/host/access"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
)

func newCopyViewsCommand() *cobra.Command {
	var root string
	var configs []string
	cmd := &cobra.Command{
		Use:   "copy-views DIRECTORY",
		Short: "Copy what the driver needs of a node's logs and configuration, without their secrets",
		Long: "Copy what the driver and doctor read of a node's logs and configuration, redacted as by capture.\n" +
			"It is the init container of the driver's pod. It first waits for an EFA installer that is still at work.",
		Example: "  fabricwire copy-views --root /host /views",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := access.Raise(); err != nil {
				return err
			}
			node, err := nodefs.Open(root)
			if err != nil {
				return access.Explain(err)
			}
			capture.AwaitInstaller(cmd.Context(), node, note)
			return access.Explain(capture.CopyViews(node, configs, args[0]))
		},
	}
	cmd.Flags().StringVar(&root, "root", "/", "read the node's files under this `directory`")
	cmd.Flags().StringArrayVar(&configs, "runtime-config", nil, "also copy containerd's configuration at this `path` on the node; may be repeated")
	return cmd
}
