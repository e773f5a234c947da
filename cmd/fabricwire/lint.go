package main

import (
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/fabricwire/fabricwire/internal/manifest/lint"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

func newLintCommand() *cobra.Command {
	output := oneOf("text", "json")
	cmd := &cobra.Command{
		Use:   "lint FILE...",
		Short: "Check workload manifests for what breaks EFA and RDMA jobs",
		Long: "Check workload manifests for what breaks EFA and RDMA jobs.\n\n" +
			"The files are read together, so a pod in one may use a claim template in another. - is standard input.\n" +
			"The exit status is 1 if a finding has severity error.",
		Example: "  fabricwire lint job.yaml claims.yaml\n  helm template my-chart | fabricwire lint -o json -",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) (err error) {
			findings := lint.Files(names, openManifest)
			if output.value == "json" {
				err = printJSON(cmd.OutOrStdout(), map[string][]finding.Finding{"findings": findings})
			} else {
				err = finding.WriteInFiles(cmd.OutOrStdout(), findings)
			}
			if err == nil && finding.AnyError(findings) {
				return errReported
			}
			return err
		},
	}
	cmd.Flags().VarP(output, "output", "o", "form of the output")
	return cmd
}

func openManifest(name string) (io.ReadCloser, error) {
	if name == "-" {
		return io.NopCloser(os.Stdin), nil
	}
	return os.Open(name)
}
