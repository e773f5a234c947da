package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fabricwire/fabricwire/internal/doctor"
	"github.com/fabricwire/fabricwire/internal/host/access"
)

func newDoctorCommand() *cobra.Command {
	var (
		node   nodeView
		checks []string
		groups string
	)
	output := oneOf("text", "json")
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Name the first broken layer on this node, with its fix",
		Long: "Check this node's hardware, host and runtime, in that order, and name the first broken layer with its fix.\n" +
			"It changes nothing. The exit status is 1 if a finding is an error.",
		Example: "  kubectl exec -n fabricwire DRIVER-POD -- fabricwire doctor --expect 32\n" +
			"  fabricwire doctor --root fabricwire-capture\n" +
			"  aws ec2 describe-security-groups --group-ids sg-0123 | fabricwire doctor --security-groups -",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			flags := cmd.Flags()
			if groups != "" && !slices.ContainsFunc([]string{"checks", "root", "simulate"}, flags.Changed) {
				checks = nil // this machine is somebody's desk
			}
			layers := make([]doctor.Layer, len(checks))
			for i, name := range checks {
				if layers[i] = doctor.Layer(name); !slices.Contains(doctor.NodeLayers, layers[i]) {
					return usagef("--checks: unknown layer %q; choose from %s", name, strings.Join(layerNames(), ", "))
				}
			}
			if len(layers) == 0 && groups == "" {
				return usagef("--checks names no layer; choose from %s", strings.Join(layerNames(), ", "))
			}
			_, fsys, setup, err := node.open(cmd.Context(), flags)
			if err != nil {
				return err
			}
			report, err := doctor.Node(fsys, setup, layers)
			if err != nil {
				return access.Explain(err)
			}
			if groups != "" {
				parsed, err := readSecurityGroups(groups, cmd.InOrStdin())
				if err != nil {
					return err
				}
				report.Add(doctor.NetworkLayer, doctor.SecurityGroups(parsed))
			}
			return printReport(cmd.OutOrStdout(), output, report, report.FirstBroken != "")
		},
	}
	flags := cmd.Flags()
	node.register(flags)
	flags.StringSliceVar(&checks, "checks", layerNames(), "the `layers` to check")
	flags.StringVar(&groups, "security-groups", "", "check this `file` from 'aws ec2 describe-security-groups'; - is standard input")
	flags.VarP(output, "output", "o", "form of the output")
	return cmd
}

func layerNames() (names []string) {
	for _, layer := range doctor.NodeLayers {
		names = append(names, string(layer))
	}
	return names
}

func readSecurityGroups(name string, input io.Reader) ([]doctor.SecurityGroup, error) {
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return nil, fmt.Errorf("read security groups: %w", err)
		}
		defer func() { _ = file.Close() }()
		input = file
	}
	groups, err := doctor.ReadSecurityGroups(input)
	if err != nil {
		return nil, fmt.Errorf("read security groups from %s: %w", name, err)
	}
	return groups, nil
}
