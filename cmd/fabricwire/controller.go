package main

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/cluster/controller"
	"github.com/fabricwire/fabricwire/internal/host/access"
	"github.com/fabricwire/fabricwire/internal/node/probe"
)

func newControllerCommand() *cobra.Command {
	var cluster clusterFlags
	var options controller.Options
	var verification gateFlags
	var retaintMax, listen string
	var resourceShares map[string]int
	var removeConditions bool
	cmd := &cobra.Command{
		Use:   "controller",
		Short: "Keep work off nodes until their devices are ready",
		Long: "Keep the condition FabricReady on nodes that have the label " + api.ExpectedLabel + " or the taint\n" +
			api.GateTaint + ", and remove that taint once enough healthy devices are published.\n" +
			"With --verify-image, a new node must first pass a test with real traffic.",
		Example: "  fabricwire controller --namespace fabricwire\n  fabricwire controller --namespace fabricwire --retaint-after 5m --retaint-max 10",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if options.RetaintMax, err = controller.ParseMax(retaintMax); err != nil {
				return usagef("--retaint-max: %w", err)
			}
			for name, shares := range resourceShares {
				if shares < 1 || !slices.Contains(cluster.resources, name) {
					return usagef("--resource-shares: %s=%d does not give one of --resource-names a number from 1", name, shares)
				}
			}
			switch {
			case options.Namespace == "":
				return usagef("--namespace is required")
			case options.Grace < 0, options.RetaintAfter < 0:
				return usagef("--grace and --retaint-after cannot be negative")
			}
			if err := verification.check(); err != nil {
				return err
			}
			sources, err := cluster.sources()
			if err != nil {
				return err
			}
			if options.Verify, err = verification.options(&cluster.kubeFlags, sources); err != nil {
				return err
			}
			sources.Driver.ResourceShares = resourceShares
			access.ShowStacks()
			ctx := klog.NewContext(cmd.Context(), klog.Background())
			klog.FromContext(ctx).Info("Starting", "version", version)
			if removeConditions {
				return controller.RemoveConditions(ctx, sources, options.Namespace)
			}
			var rights controller.Access
			routes := http.NewServeMux()
			// A replica that stands by, or cannot reach the API server, gains nothing from a restart.
			routes.Handle("/healthz", probe.Handler(func(context.Context) error { return nil }))
			routes.Handle("/readyz", probe.Handler(rights.Check))
			if err := probe.Serve(ctx, listen, routes); err != nil {
				return err
			}
			return controller.Run(ctx, sources, options, &rights)
		},
	}
	flags := cmd.Flags()
	cluster.register(flags, ", as given to the nodes")
	verification.register(flags)
	flags.StringToIntVar(&resourceShares, "resource-shares", nil, "`name=number,...` for those resources whose pools have shares of their own")
	flags.StringVar(&options.Namespace, "namespace", "", "`namespace` of the plugin's pods and the leader's Lease (required)")
	flags.DurationVar(&options.Grace, "grace", 10*time.Second, "how long a restart of a plugin or kubelet may take before the condition shows it")
	flags.DurationVar(&options.RetaintAfter, "retaint-after", 0, "taint an open node again once it has failed for this long; 0 means never")
	flags.StringVar(&retaintMax, "retaint-max", "5%", "how many nodes may be tainted again at one time: a `number`, or a percentage of the gated nodes")
	flags.StringVar(&listen, "listen", "", "`address` for /healthz and /readyz, such as :9465")
	flags.BoolVar(&removeConditions, "remove-conditions", false, "remove FabricReady from every node and exit, unless the namespace still has a controller")
	return cmd
}
