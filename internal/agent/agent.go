// Package agent is what the DRA driver and the device plugin have in common: it
// watches the node's hardware and other allocators, reports faults, and serves NRI.
package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/access"
	"github.com/fabricwire/fabricwire/internal/host/atomicfile"
	"github.com/fabricwire/fabricwire/internal/host/dirwatch"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/inventory"
	"github.com/fabricwire/fabricwire/internal/node/events"
	"github.com/fabricwire/fabricwire/internal/node/report"
	"github.com/fabricwire/fabricwire/internal/node/rival"
	"github.com/fabricwire/fabricwire/internal/node/rlimit"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/nri"
)

// Config describes the node, and the plugin that the agent works for.
type Config struct {
	Host     *device.Host
	Client   kubernetes.Interface
	NodeName string
	// Dirs are the host's directories in which the plugin writes.
	Dirs []string
	// NRISocket is empty to run without NRI.
	NRISocket string
	// Self is the side from which other allocators are rivals. They must have been gone for TakeoverDelay.
	Self          rival.Self
	TakeoverDelay time.Duration
	// Retire leaves the node's health and faults to the plugin that follows this one.
	Retire bool
}

// Agent runs a plugin's background tasks.
type Agent struct {
	Inventory *inventory.Inventory
	Events    *events.Recorder
	Reporter  *report.Reporter
	Rivals    *rival.Guard

	config  Config
	memlock *rlimit.Guard
	// runtime is nil without NRI.
	runtime *nri.Plugin

	ctx   context.Context
	stop  context.CancelCauseFunc
	tasks sync.WaitGroup
}

// New returns an agent that has yet to be started, and a context that ends when it stops.
func New(ctx context.Context, config Config) (*Agent, context.Context) {
	a := &Agent{config: config, Inventory: &inventory.Inventory{}}
	a.ctx, a.stop = context.WithCancelCause(ctx)
	a.Events = events.New(a.ctx, config.Client.CoreV1(), config.NodeName)
	a.Reporter = report.New(config.Client.CoreV1(), config.NodeName)
	a.memlock = rlimit.NewGuard(config.Client, a.Events)
	a.Rivals = &rival.Guard{
		Self: config.Self, Root: "/", NodeName: config.NodeName, Pods: config.Client.CoreV1(), Inventory: a.Inventory, Delay: config.TakeoverDelay,
	}
	return a, a.ctx
}

// Start goes in an order that leaves no gap. It scans the host and calls restore,
// so that specs are right before the runtime may ask. Then it connects NRI and
// looks for rivals, so that the caller may let the kubelet in.
func (a *Agent) Start(restore func() error, holders Holders) error {
	for _, dir := range a.config.Dirs {
		if err := os.MkdirAll(dir, 0o775); err != nil {
			return fmt.Errorf("create directory: %w", err)
		}
		if err := atomicfile.Try(dir); err != nil && !errors.Is(err, syscall.ENOSPC) {
			return err
		}
	}
	if err := a.watchHost(); err != nil {
		return err
	}
	if err := restore(); err != nil {
		return err
	}
	mounted := a.config.Dirs
	if socket := a.config.NRISocket; socket != "" {
		a.runtime = nri.Start(a.ctx, socket, source{a, holders})
		// A call that came after the plugin had closed its files would fail its container.
		a.tasks.Go(a.runtime.Wait)
		mounted = append([]string{filepath.Dir(socket)}, mounted...)
	}
	a.Go(func(ctx context.Context) error { return dirwatch.Mounted(ctx, mounted) })
	if !a.config.Retire {
		a.Rivals.Report = func(findings ...finding.Finding) { a.Reporter.Set("rivals", findings...) }
		// Before anything is offered, so that a restart gives a dead card no second chance.
		a.Inventory.CheckHealth(klog.FromContext(a.ctx), a.config.Host)
		go a.Reporter.Run(a.ctx)
		go a.Reporter.WatchHardware(a.ctx, a.Inventory, a.config.Host.FS())
		go a.Inventory.PollHealth(a.ctx, a.config.Host)
	}
	return a.watchRivals()
}

// watchHost returns after the first scan.
func (a *Agent) watchHost() error {
	scanned := a.Inventory.Changed.Wait()
	a.Go(func(ctx context.Context) error {
		return a.config.Host.Watch(ctx, func(host device.Snapshot) { a.Inventory.Scanned(klog.FromContext(ctx), host) })
	})
	select {
	case <-scanned:
		return nil
	case <-a.ctx.Done():
		return context.Cause(a.ctx)
	}
}

func (a *Agent) watchRivals() (err error) {
	if a.Rivals.Node, err = nodefs.Open(a.Rivals.Root); err != nil {
		return err
	}
	a.Rivals.Check(a.ctx)
	a.Go(a.Rivals.Run)
	return nil
}

// Go runs a task whose failure stops the agent.
func (a *Agent) Go(task func(context.Context) error) {
	a.tasks.Go(func() {
		if err := task(a.ctx); err != nil {
			a.Stop(err)
		}
	})
}

// Stop ends every task. cause is nil unless something failed.
func (a *Agent) Stop(cause error) { a.stop(access.Explain(cause)) }

// Wait blocks until the agent has stopped, and returns the failure that stopped it, if any.
func (a *Agent) Wait() error {
	<-a.ctx.Done()
	a.tasks.Wait()
	if err := context.Cause(a.ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}
