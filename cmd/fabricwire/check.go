package main

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/fabricwire/fabricwire/internal/doctor/check"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

func newCheckCommand() *cobra.Command {
	var (
		self    check.Self
		needs   check.Needs
		install string
	)
	output := oneOf("text", "json")
	cmd := &cobra.Command{
		Use:   "check [-- COMMAND...]",
		Short: "Tell whether this container can really use its RDMA devices",
		Long: "Tell whether this container can really use its RDMA devices. The exit status is 1 where a job would\n" +
			"fail or fall back to TCP. If all is well and a command follows --, that command takes over the process.",
		Example: "  fabricwire check --expect 4\n" +
			"  fabricwire check --install /tools        # in an init container\n" +
			"  /tools/fabricwire check -- torchrun train.py",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
				return fmt.Errorf("put -- before the command %q", args[0])
			}
			return nil
		},
		// It raises no capability: the job would not have it.
		RunE: func(cmd *cobra.Command, command []string) error {
			if install != "" {
				return check.Install(install)
			}
			files, err := nodefs.Open(self.Root)
			if err != nil {
				return err
			}
			out := cmd.OutOrStdout()
			if len(command) > 0 {
				out = cmd.ErrOrStderr() // standard output is the job's
			}
			report := check.Run(files, self, needs)
			if err := printReport(out, output, report, finding.AnyError(report.Findings)); err != nil || len(command) == 0 {
				return err
			}
			program, err := exec.LookPath(command[0])
			if err == nil {
				err = syscall.Exec(program, command, os.Environ())
			}
			return fmt.Errorf("run the job: %w", err)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&self.Root, "root", "/", "read the container's files under this `directory`")
	flags.IntVar(&needs.Devices, "expect", 0, "the `number` of usable devices that the job needs")
	needs.Cards.Register(flags)
	flags.Var(&needs.Memlock, "min-memlock", "the memlock limit that the job needs; inherit fails at 64Mi or less, and warns of any other limit")
	flags.StringSliceVar(&needs.Ignore, "ignore", nil, "report findings with these `codes` as info")
	flags.StringVar(&install, "install", "", "check nothing, and copy this program into `directory` for another image to run")
	flags.VarP(output, "output", "o", "form of the output")
	return cmd
}
