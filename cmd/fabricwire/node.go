package main

import (
	"context"
	"errors"
	"net/http"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/dra"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/access"
	"github.com/fabricwire/fabricwire/internal/host/wake"
	"github.com/fabricwire/fabricwire/internal/node/probe"
)

// maxShares is well above the number of pods that a node runs.
const maxShares = 1024

const maxProcessors = 4

type nodeFlags struct {
	hardware         hostFlags
	kube             kubeFlags
	driver           dra.Options
	inject           *choice
	memlock          grant.Memlock
	offer            apiFlags
	classConfigs     []string
	profiles, listen string
}

func newNodeCommand() *cobra.Command {
	f := nodeFlags{inject: oneOf("cdi", "nri"), memlock: grant.Unlimited}
	cmd := &cobra.Command{
		Use:     "node",
		Short:   "Run the DRA driver or the device plugin, and the NRI plugin, on a Kubernetes node",
		Example: "  fabricwire node --node-name $(hostname) --kubeconfig /etc/fabricwire/kubeconfig",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	f.hardware.register(flags)
	f.hardware.registerNeuron(flags)
	f.kube.register(flags)
	f.registerAPI(flags)
	flags.StringVar(&f.driver.NodeName, "node-name", "", "`name` of this Node (required)")
	flags.StringVar(&f.driver.PodUID, "pod-uid", "", "`uid` of this pod, so that two can run during an update")
	flags.StringVar(&f.driver.KubeletDir, "kubelet-dir", "/var/lib/kubelet", "the kubelet's root `directory`")
	flags.StringVar(&f.driver.CDIDir, "cdi-dir", "/var/run/cdi", "`directory` from which the runtime reads CDI specs")
	flags.StringVar(&f.driver.NRISocket, "nri-socket", "/var/run/nri/nri.sock", "the runtime's NRI `socket`, or empty to run without NRI")
	flags.Var(f.inject, "inject", "what delivers nodes and mounts; nri is for runtimes whose CDI is off")
	flags.Var(&f.memlock, "memlock", "holders' RLIMIT_MEMLOCK if their class sets none: unlimited, inherit, or a size such as 64Gi")
	flags.IntVar(&f.driver.Shares, "shares", 1, "`number` of claims or containers that may hold one card at once, with no isolation; Neuron devices are never shared")
	flags.BoolVar(&f.driver.ClaimStatus, "claim-status", true, "write each prepared device into its claim's status")
	flags.StringVar(&f.profiles, "mount-profiles", "", "`file` that defines the mount profiles")
	flags.StringVar(&f.listen, "listen", "", "`address` for /healthz, /readyz and /metrics, such as :9464")
	return cmd
}

func (f *nodeFlags) options() (options dra.Options, err error) {
	options = f.driver
	options.DriverName, options.InjectNRI, options.Memlock = f.kube.driverName, f.inject.value == "nri", uint64(f.memlock)
	switch problems := validation.IsDNS1123Subdomain(options.DriverName); {
	case options.NodeName == "":
		return options, usagef("--node-name is required")
	case len(problems) > 0:
		return options, usagef("--driver-name: %s", strings.Join(problems, "; "))
	case len(options.DriverName) > resourceapi.DriverNameMaxLength || options.DriverName[0] < 'a':
		return options, usagef("--driver-name must start with a letter, as CDI demands, and have at most %d characters", resourceapi.DriverNameMaxLength)
	case options.Shares < 1 || options.Shares > maxShares:
		return options, usagef("--shares must be from 1 to %d", maxShares)
	case options.InjectNRI && options.NRISocket == "":
		return options, usagef("--inject=nri needs --nri-socket")
	}
	if f.profiles != "" {
		if options.MountProfiles, err = grant.ReadProfiles(f.profiles); err != nil {
			return options, err
		}
	}
	if options.Host, err = f.hardware.open(); err != nil {
		return options, err
	}
	options.Client, err = f.kube.client()
	return options, err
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
	options, err := f.options()
	if err != nil {
		return access.Explain(err)
	}
	ctx, stop := context.WithCancel(klog.NewContext(ctx, klog.Background()))
	defer stop()
	klog.FromContext(ctx).Info("Starting", "version", version, "node", options.NodeName, "uid", syscall.Getuid())
	driver, err := f.start(ctx, options)
	if errors.Is(err, context.Canceled) {
		return nil
	} else if err != nil {
		return err
	}
	go trimHeap(ctx)
	routes := http.NewServeMux()
	routes.Handle("GET /healthz", probe.Handler(driver.Live))
	routes.Handle("GET /readyz", probe.Handler(func(context.Context) error { return driver.Ready() }))
	routes.Handle("GET /metrics", driver.Metrics())
	if err = probe.Serve(ctx, f.listen, routes); err != nil {
		stop()
	}
	return errors.Join(err, driver.Wait())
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
