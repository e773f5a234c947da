package main

import (
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/manifest/kustomize"
	"github.com/fabricwire/fabricwire/internal/manifest/migrate"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

func newMigrateCommand() *cobra.Command {
	var (
		options  migrate.Options
		topology topologyFlags
	)
	cmd := &cobra.Command{
		Use:   "migrate FILE",
		Short: "Print a manifest with claims in place of vpc.amazonaws.com/efa",
		Long: "Print a manifest with claims in place of vpc.amazonaws.com/efa, and the claim templates that it needs.\n\n" +
			"All other text stays as it is, and is written as UTF-8. Standard error says what changes for the job, and\n" +
			"what was left alone and why. - is standard input.",
		Example: "  fabricwire migrate job.yaml > job-claims.yaml\n  fabricwire migrate --align --simulate p5.48xlarge job.yaml\n" +
			"  helm template my-chart | fabricwire migrate --drop-privileges - | kubectl apply -f -",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var err error
			if options.Align || slices.ContainsFunc([]string{"root", "simulate", "node"}, cmd.Flags().Changed) {
				if options.Machine, err = topology.read(cmd.Context()); err != nil {
					return err
				}
			}
			if !options.Align && options.AcceleratorClass != "" {
				note("without --align, accelerators stay as they are")
			}
			file, err := openManifest(args[0])
			if err != nil {
				return err
			}
			defer func() { _ = file.Close() }()
			options.Lenient = topology.lenient()
			options.Role = kustomize.Index{}.RoleOf(args[0])
			converted, notes, err := migrate.File(file, options)
			if err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			if _, err := cmd.OutOrStdout().Write(converted); err != nil {
				return err
			}
			for i := range notes {
				notes[i].File = args[0]
			}
			return finding.WriteInFiles(cmd.ErrOrStderr(), notes)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Class, "device-class", api.EFAClass, "the `DeviceClass` that the claims ask for")
	flags.BoolVar(&options.DropPrivileges, "drop-privileges", false, "remove privileged and IPC_LOCK from containers that have EFAs")
	flags.BoolVar(&options.Align, "align", false, "claim GPUs and Neuron devices together with their EFAs, as template does for the machine")
	topology.register(flags, &options.AcceleratorClass)
	return cmd
}

func openManifest(name string) (io.ReadCloser, error) {
	if name == "-" {
		return io.NopCloser(os.Stdin), nil
	}
	return os.Open(name)
}
