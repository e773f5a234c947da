package main

import (
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/standalone"
	"github.com/fabricwire/fabricwire/internal/standalone/hook"
)

func newMemlockHookCommand() *cobra.Command {
	var call hook.Call
	cmd := &cobra.Command{
		Use:   hook.Command + " SIZE",
		Short: "Raise a new container's memlock limit; the container runtime runs this",
		Long: "Raise a new container's memlock limit. The container runtime runs this as an OCI hook,\n" +
			"with the container's state on standard input. 'cdi generate --memlock' and 'node' set it up.",
		Example: "  fabricwire cdi " + hook.Command + " unlimited < state.json",
		Args: cobra.MatchAll(cobra.ExactArgs(1), func(_ *cobra.Command, args []string) error {
			return call.Limit.Set(args[0])
		}),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return call.Run(cmd.InOrStdin(), note)
		},
	}
	call.Register(cmd.Flags())
	return cmd
}

func registerHookFlags(flags *pflag.FlagSet, options *standalone.Options) {
	flags.VarPF(&options.Terms.Memlock, "memlock", "", "add a hook that raises each container's memlock limit, as in --memlock or --memlock=4Gi").
		NoOptDefVal = grant.Unlimited.String()
	flags.StringVar(&options.HookPath, "hook-path", "", "the `path` of fabricwire on the host, for the hook (default: this program's)")
}

func completeHookFlags(options *standalone.Options, root string) (err error) {
	if options.HookPath == "" && options.Terms.Memlock != grant.Inherit {
		if options.HookPath, err = hook.HostPath(root); err != nil {
			return usagef("--memlock needs --hook-path: %w", err)
		}
	}
	if options.HookPath != "" && !filepath.IsAbs(options.HookPath) {
		return usagef("--hook-path %q is not absolute", options.HookPath)
	}
	return nil
}
