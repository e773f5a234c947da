package main

import (
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/manifest/lint"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

func newLintCommand() *cobra.Command {
	output := oneOf("text", "json")
	var ignored []string
	cmd := &cobra.Command{
		Use:   "lint PATH...",
		Short: "Check workload manifests for what breaks EFA and RDMA jobs",
		Long: "Check workload manifests for what breaks EFA and RDMA jobs.\n\n" +
			"A path is a file, a directory of YAML and JSON files, or - for standard input. They are read together, so a pod in\n" +
			"one may use a claim template in another. The exit status is 1 if a finding has severity error.\n" +
			"The annotation " + api.LintIgnoreAnnotation + " lists codes to ignore for one object.",
		Example: "  fabricwire lint job.yaml claims.yaml\n  fabricwire lint --ignore several-zones manifests/\n" +
			"  helm template my-chart | fabricwire lint -o json -",
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) (err error) {
			for _, code := range ignored {
				if !slices.Contains(lint.Codes(), code) {
					return usagef("--ignore: %q is none of %s", code, strings.Join(lint.Codes(), ", "))
				}
			}
			findings := slices.DeleteFunc(lint.Paths(paths, os.Stdin), func(f finding.Finding) bool { return slices.Contains(ignored, f.Code) })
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
	cmd.Flags().StringSliceVar(&ignored, "ignore", nil, "leave out the findings with these `codes`")
	return cmd
}
