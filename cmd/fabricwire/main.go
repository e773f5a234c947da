// Command fabricwire gives containers EFA and other RDMA devices without privilege.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/fabricwire/fabricwire/internal/output/text"
)

// usageError makes the exit status 2.
type usageError struct{ error }

// errReported makes the exit status 1 for a command that has already said why.
var errReported = errors.New("reported")

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "fabricwire",
		Short: "EFA and other RDMA devices for containers, with nothing privileged",
		Long: "EFA and other RDMA devices for containers, with nothing privileged.\n\n" +
			"Every flag has a twin in the environment: --cdi-dir is FABRICWIRE_CDI_DIR. The exit status is 1 for\n" +
			"a failure or a finding of severity error, and 2 for wrong usage.",
		Example:       "  fabricwire list --simulate p5.48xlarge -o tree\n  fabricwire status\n  fabricwire migrate job.yaml",
		Version:       version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	addGroup(root, "Find out what is wrong", newStatusCommand(), newVerifyCommand(), newListCommand(),
		newDoctorCommand(), newCheckCommand(), newCaptureCommand())
	addGroup(root, "Take cards out of service", newCordonCommand(), newUncordonCommand())
	addGroup(root, "Write manifests", newTemplateCommand(), newMigrateCommand(), newLintCommand())
	addGroup(root, "Serve devices", newNodeCommand(), newControllerCommand(), newCDICommand(), newForgetCommand(), newCopyViewsCommand(),
		newVerifyAgentCommand())
	addHelp(root)
	addCompletions(root)
	asKubectlPlugin(root)
	return root
}

func main() { os.Exit(run()) }

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal kills

	root := newRootCommand()
	// Whatever fails before a command starts is wrong usage.
	started := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(flagsFromEnvironment(cmd.Flags()), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		started = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if errors.Is(err, errReported) {
		return 1
	}
	for line := range strings.Lines(strings.TrimSpace(err.Error())) {
		if line = strings.TrimSpace(line); line != "" {
			note(line)
		}
	}
	if _, usage := errors.AsType[usageError](err); usage || !started {
		fmt.Fprintf(os.Stderr, "See '%s --help'.\n", cmd.CommandPath())
		return 2
	}
	return 1
}

// note prints one line for the user, apart from the results.
func note(line string) { fmt.Fprintln(os.Stderr, "fabricwire:", text.Plain(line)) }
