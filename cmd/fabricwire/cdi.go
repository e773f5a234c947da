package main

import (
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/fabricwire/fabricwire/internal/standalone"
)

func newCDICommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "cdi",
		Short:   "Serve Podman, Docker and nerdctl through the Container Device Interface",
		Example: "  fabricwire cdi generate --output /etc/cdi/fabricwire.yaml",
	}
	cmd.AddCommand(newGenerateCommand(), newMemlockHookCommand())
	return cmd
}

func newGenerateCommand() *cobra.Command {
	var (
		hardware hostFlags
		options  standalone.Options
		output   string
		watch    bool
	)
	format := oneOf("yaml", "json")
	cmd := &cobra.Command{
		Use:   "generate",
		Short: "Write a CDI spec for this machine's RDMA devices",
		Example: "  fabricwire cdi generate --output /var/run/cdi/fabricwire.yaml --memlock --watch\n" +
			"  podman run --device fabricwire.io/device=all IMAGE ibv_devices",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			toStdout, extension := output == "" || output == "-" || output == "/dev/stdout", filepath.Ext(output)
			if watch && toStdout {
				return usagef("--watch needs --output FILE")
			}
			if !toStdout && extension != ".json" && extension != ".yaml" {
				note("runtimes load only files whose names end in .yaml or .json")
			}
			options.JSON = format.value == "json" || extension == ".json" && !cmd.Flags().Changed("format")
			host, err := hardware.open()
			if err != nil {
				return err
			}
			if err := completeHookFlags(&options, hardware.root); err != nil {
				return err
			}
			if hardware.machine == "" {
				if err := standalone.CheckRoot(host.FS(), hardware.root); err != nil {
					return err
				}
			}
			if watch {
				return standalone.Keep(cmd.Context(), host, output, options, note)
			}
			snapshot, err := host.Scan()
			if err != nil {
				return err
			}
			spec, err := standalone.Render(snapshot, options, note)
			if err != nil {
				return err
			}
			if !toStdout {
				return standalone.Save(output, spec)
			}
			_, err = cmd.OutOrStdout().Write(spec)
			return err
		},
	}
	flags := cmd.Flags()
	hardware.register(flags)
	hardware.registerNeuron(flags)
	hardware.registerFilter(flags)
	registerHookFlags(flags, &options)
	flags.StringVarP(&output, "output", "o", "", "write this `file` in place of standard output, or remove its spec if there are no devices")
	flags.Var(format, "format", "encoding of the spec; json if the file's name ends in .json")
	flags.BoolVar(&watch, "watch", false, "keep running, and keep the file current")
	flags.BoolVar(&options.Terms.UMAD, "umad", false, "add umad nodes, which can reconfigure an InfiniBand fabric")
	return cmd
}
