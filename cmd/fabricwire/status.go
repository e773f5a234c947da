package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/cluster/status"
)

// clusterFlags say where to find every node's devices.
type clusterFlags struct {
	kubeFlags
	resources []string
	shares    int
}

// register ends the help of the flags that count cards with note.
func (c *clusterFlags) register(flags *pflag.FlagSet, note string) {
	c.kubeFlags.register(flags)
	defaults := api.Defaults()
	flags.StringSliceVar(&c.resources, "resource-names", []string{defaults[api.EFA], defaults[api.RDMA]},
		"`names` of the resources through which limits get cards"+note)
	flags.IntVar(&c.shares, "shares", 1, "`number` of those resources that each card counts for"+note)
}

func (c *clusterFlags) sources() (readiness.Sources, error) {
	client, err := c.client()
	return readiness.Sources{Client: client, Driver: readiness.Driver{Name: c.driverName, Resources: c.resources, Shares: c.shares}}, err
}

func newStatusCommand() *cobra.Command {
	var cluster clusterFlags
	var options status.Options
	var timeout time.Duration
	output := oneOf("table", "json")
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show every node's devices, why a pod waits, or whether its cards move data",
		Long: "Show every node's devices, problems first. With --pod, show why a pod waits or, for one that runs,\n" +
			"each card's health and whether it moves data. That takes the right to get pods/proxy in the plugin's namespace.\n\n" +
			"The exit status is 1 if a node is not ready or, with --pod, if the pod is pending, failed at admission or holds a failed device.",
		Example: "  fabricwire status\n  fabricwire status -o json\n  kubectl fabricwire --pod trainer-0 -n research",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if pod := &options.Pod; strings.Contains(pod.Name, "/") {
				return usagef("--pod takes a name alone; give the namespace with --namespace")
			} else if pod.Name != "" && pod.Namespace == "" {
				pod.Namespace, _, _ = cluster.config().Namespace() // sources reports a bad kubeconfig
			}
			if options.Sample < 0 {
				return usagef("--sample cannot be negative")
			}
			sources, err := cluster.sources()
			if err != nil {
				return err
			}
			options.KeepResources, options.KeepShares = cmd.Flags().Changed("resource-names"), cmd.Flags().Changed("shares")
			options.PodOnly = output.value != "json"
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout+options.Sample)
			defer cancel()
			result, err := status.Describe(ctx, sources, options)
			switch {
			case err != nil:
			case output.value == "json":
				err = printJSON(cmd.OutOrStdout(), result)
			default:
				err = result.Print(cmd.OutOrStdout())
			}
			if err == nil && result.Failed() {
				return errReported
			}
			return err
		},
	}
	flags := cmd.Flags()
	cluster.register(flags, "; unless it is given, the DeviceClasses tell")
	flags.StringVar(&cluster.context, "context", "", "`name` of the kubeconfig's context")
	flags.StringVar(&options.Pod.Name, "pod", "", "say why the pod of this `name` waits, or how its cards do")
	flags.DurationVar(&options.Sample, "sample", 2*time.Second, "how long to watch a running pod's cards; 0 does not ask its node")
	flags.StringVarP(&options.Pod.Namespace, "namespace", "n", "", "the pod's `namespace`; by default the context's")
	flags.StringVar(&options.PluginNamespace, "plugin-namespace", "", "`namespace` of the plugin's pods; by default found from its DaemonSet")
	flags.BoolVar(&options.All, "all", false, "also list the nodes that have no devices and are meant to have none")
	flags.DurationVar(&timeout, "timeout", time.Minute, "how long to wait for the API server")
	flags.VarP(output, "output", "o", "form of the output")
	return cmd
}

// asKubectlPlugin makes status the default command when kubectl runs the binary
// under the name kubectl-fabricwire.
func asKubectlPlugin(root *cobra.Command) {
	if filepath.Base(os.Args[0]) != "kubectl-fabricwire" {
		return
	}
	root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl fabricwire"}
	if args := os.Args[1:]; len(args) == 0 || strings.HasPrefix(args[0], "-") && args[0] != "--version" {
		root.SetArgs(append([]string{"status"}, args...))
	}
}
