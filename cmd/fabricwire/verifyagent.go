package main

import (
	"github.com/spf13/cobra"

	"github.com/fabricwire/fabricwire/internal/verify/agent"
)

func newVerifyAgentCommand() *cobra.Command {
	var digest string
	var ignore []string
	cmd := &cobra.Command{
		Use:   "verify-agent",
		Short: "Run test programs for verify, inside its pods",
		Long: "Run test programs for verify, which starts this command in each of its pods. It takes requests on\n" +
			"standard input, and only those that carry the run's key.",
		Example: "  fabricwire verify-agent --key-digest 9f86d081884c7d65",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if digest == "" {
				return usagef("verify-agent needs --key-digest")
			}
			host, err := agent.Open("/", ignore)
			if err != nil {
				return err
			}
			return agent.Serve(cmd.Context(), host, digest, cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}
	cmd.Flags().StringVar(&digest, "key-digest", "", "SHA-256 of the run's key, in `hex`")
	cmd.Flags().StringSliceVar(&ignore, "ignore", nil, "let the errors of check with these `codes` pass")
	return cmd
}
