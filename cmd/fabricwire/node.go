package main

import (
	"context"
	"errors"
	"net/http"
	"os"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/dra"
	"github.com/fabricwire/fabricwire/internal/api/cardlist"
	"github.com/fabricwire/fabricwire/internal/host/access"
	"github.com/fabricwire/fabricwire/internal/host/wake"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/node/deviceplugin"
	"github.com/fabricwire/fabricwire/internal/node/probe"
)

const maxProcessors = 4

func newNodeCommand() *cobra.Command {
	var f nodeFlags
	cmd := &cobra.Command{
		Use:     "node",
		Short:   "Run the DRA driver, the device plugin and the NRI plugin on a Kubernetes node",
		Example: "  fabricwire node --node-name $(hostname) --kubeconfig /etc/fabricwire/kubeconfig",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd.Context()) },
	}
	f.register(cmd.Flags())
	return cmd
}

func (f *nodeFlags) run(ctx context.Context) error {
	access.ShowStacks()
	// Every processor that Go may use costs memory, and these nodes have hundreds.
	runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), maxProcessors))
	if err := access.Raise(); err != nil {
		return err
	}
	// The next process may have another uid, and only group 0 in common.
	syscall.Umask(0o002)
	config, err := f.settle()
	if err != nil {
		return access.Explain(err)
	}
	ctx, stop := context.WithCancel(klog.NewContext(ctx, klog.Background()))
	defer stop()
	klog.FromContext(ctx).Info("Starting", "version", version, "node", config.NodeName, "uid", syscall.Getuid())
	plugin, err := node.Start(ctx, config, dra.New, deviceplugin.New)
	if errors.Is(err, context.Canceled) {
		return nil
	} else if err != nil {
		return err
	}
	go trimHeap(ctx)
	routes := http.NewServeMux()
	routes.Handle("GET /healthz", probe.Handler(plugin.Live))
	routes.Handle("GET /readyz", probe.Handler(func(context.Context) error { return plugin.Ready() }))
	routes.Handle("GET "+cardlist.Path, plugin.Cards())
	routes.Handle("GET /metrics", plugin.Metrics(probe.HasToken(f.tokenFile)))
	if err = probe.Serve(ctx, f.listen, routes); err != nil {
		stop()
	}
	return errors.Join(err, plugin.Wait())
}

// trimHeap gives back what the start or a burst of pods has left. It comes just before
// the collection that Go forces every 2 minutes, which would keep the freed pages.
func trimHeap(ctx context.Context) {
	// In return, a burst of prepares may go on for longer between collections.
	if _, set := os.LookupEnv("GOGC"); !set {
		debug.SetGCPercent(300)
	}
	for wait := 15 * time.Second; wake.Sleep(ctx, wait); wait = 115 * time.Second {
		debug.FreeOSMemory()
	}
}
