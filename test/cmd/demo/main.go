// Command demo starts the lab, installs the chart, and shows a restricted pod getting its EFAs.
// With -machine, it does so on any simulated machine.
// With -rdma, it shows two such pods exchanging data over soft-RoCE in a virtual machine.
// With -efa, it shows an MPI job between two such machines, on emulated EFA cards.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/vm"
)

func main() {
	keep := flag.Bool("keep", false, "keep the cluster up for kubectl until interrupted")
	rdma := flag.Bool("rdma", false, "run real RDMA traffic in a virtual machine")
	efa := flag.Bool("efa", false, "run MPI between two virtual machines with emulated EFA cards")
	var opts lab.Options
	flag.StringVar(&opts.Machine, "machine", defaultMachine, "the simulated `machine`")
	flag.StringVar(&opts.Kubernetes, "kubernetes", "", "the `version` of Kubernetes on a simulated machine")
	flag.Parse()
	log.SetFlags(0)
	if kit, ok := lab.Inside(); ok {
		t := &terminal{}
		dir := flag.Arg(0)
		var l *lab.Lab
		switch {
		case *efa:
			l = efaTour(t, kit)
		case *rdma:
			l = rdmaTour(t, kit)
		default:
			l = tour(t, kit, opts, dir != "")
		}
		if dir != "" {
			t.check(offerCluster(l, dir))
		}
		return
	}
	if err := run(opts, *keep, *rdma, *efa); err != nil {
		log.Fatalf("demo: %v", err)
	}
}

func run(opts lab.Options, keep, rdma, efa bool) error {
	if _, err := simulate.Lookup(opts.Machine); err != nil {
		return err
	}
	// The first look at fabricwire should not wait for Kubernetes to compile. The other tours show what only the newest has.
	if opts.Machine == defaultMachine && !rdma && !efa {
		opts.Kubernetes = cmp.Or(opts.Kubernetes, lab.QuickestKubernetes())
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	step("Setting up what is missing. Each step says how long it takes.")
	kit, err := lab.Prepare(ctx, opts)
	if err != nil {
		return err
	}
	args := []string{"-machine=" + opts.Machine, "-kubernetes=" + opts.Kubernetes}
	switch {
	case efa:
		args, err = []string{"-efa"}, vm.PrepareEFA(ctx, efaOptions)
	case rdma:
		args, err = []string{"-rdma"}, vm.Prepare(ctx)
	}
	if err != nil {
		return err
	}
	if keep {
		dir, err := os.MkdirTemp("/tmp", "fabricwire-demo-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		if err := openDoor(ctx, dir); err != nil {
			return err
		}
		args = append(args, dir)
	}
	if err := lab.Isolate(ctx, kit, args, os.Stdout, os.Stderr); err != nil && ctx.Err() == nil {
		return err
	}
	step("The cluster is gone.")
	return nil
}

func step(format string, args ...any) { fmt.Printf("\n==> "+format+"\n", args...) }

func show(command, output string) { fmt.Printf("$ %s\n%s\n", command, strings.TrimRight(output, "\n")) }

// terminal is the lab.T of a program. Its clean-ups run only on a failure, for the logs that they print.
type terminal struct {
	cleanups []func()
	failed   bool
}

func (*terminal) Context() context.Context        { return context.Background() }
func (*terminal) Helper()                         {}
func (*terminal) Logf(format string, args ...any) { log.Printf(format, args...) }
func (t *terminal) Cleanup(f func())              { t.cleanups = append(t.cleanups, f) }
func (t *terminal) Failed() bool                  { return t.failed }

func (t *terminal) Fatalf(format string, args ...any) {
	if !t.failed {
		t.failed = true
		for _, cleanup := range slices.Backward(t.cleanups) {
			cleanup()
		}
	}
	log.Fatalf(format, args...)
}

func (t *terminal) check(err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}
