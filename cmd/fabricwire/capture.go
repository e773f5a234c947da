package main

import (
	"github.com/spf13/cobra"

	"github.com/fabricwire/fabricwire/internal/doctor/capture"
	"github.com/fabricwire/fabricwire/internal/output/terminal"
)

func newCaptureCommand() *cobra.Command {
	var node nodeView
	cmd := &cobra.Command{
		Use:   "capture [DIRECTORY | FILE.tar.gz]",
		Short: "Save what doctor reads on this node, for a bug report",
		Long: "Save what doctor reads on this node, so that anyone can replay it with --root. Of logs it keeps only\n" +
			"the EFA installer's known phrases, and of configuration only the CDI and NRI settings.\n" +
			"With no destination, it writes a gzipped tar archive to standard output.",
		Example: "  kubectl exec -n fabricwire DRIVER-POD -- fabricwire capture > capture.tar.gz\n" +
			"  tar xf capture.tar.gz && fabricwire doctor --root fabricwire-capture",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			output := "-"
			if len(args) > 0 {
				output = args[0]
			}
			if output == "-" && terminal.Is(cmd.OutOrStdout()) {
				return usagef("standard output is a terminal: redirect it, without -t in 'kubectl exec', or name a destination")
			}
			root, _, setup, err := node.open(cmd.Context(), cmd.Flags())
			if err != nil {
				return err
			}
			tree, err := capture.Take(root, setup, version)
			if err != nil {
				return err
			}
			if output == "-" {
				return tree.Archive(cmd.OutOrStdout())
			}
			return tree.Save(output)
		},
	}
	node.register(cmd.Flags())
	return cmd
}
