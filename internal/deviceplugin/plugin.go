// Package deviceplugin offers a node's devices as extended resources, through
// the kubelet's device plugin API. The kubelet does the accounting, so the
// plugin keeps no state.
package deviceplugin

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
	"github.com/fabricwire/fabricwire/internal/access"
	"github.com/fabricwire/fabricwire/internal/atomicfile"
	"github.com/fabricwire/fabricwire/internal/dirwatch"
	"github.com/fabricwire/fabricwire/internal/events"
	"github.com/fabricwire/fabricwire/internal/extended"
	"github.com/fabricwire/fabricwire/internal/finding"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/inventory"
	"github.com/fabricwire/fabricwire/internal/nodefs"
	"github.com/fabricwire/fabricwire/internal/report"
	"github.com/fabricwire/fabricwire/internal/rival"
	"github.com/fabricwire/fabricwire/internal/rlimit"
	"github.com/fabricwire/fabricwire/nri"
)

// Options configure a Plugin. Paths are the same in its container as on the host.
type Options struct {
	Host   *device.Host
	Client kubernetes.Interface
	// Reporter is given the faults that keep this node's devices from use.
	Reporter *report.Reporter

	NodeName string
	// DriverName is that of the DRA driver which the node ran before, or runs next.
	DriverName                          string
	KubeletDir, DevicePluginDir, CDIDir string
	// NRISocket is empty to run without NRI.
	NRISocket string
	// InjectNRI makes NRI alone deliver nodes and mounts, for a runtime whose CDI is off.
	InjectNRI bool

	// Resources are the classes to offer.
	Resources extended.Resources
	// Terms are what comes with a device of each class.
	Terms map[extended.Class]grant.Terms
	// Shares is how many containers may hold one verbs device.
	Shares int
	// TakeoverDelay is how long another allocator must have been gone.
	TakeoverDelay time.Duration

	// Retire offers nothing. The plugin only lets the containers of an earlier one
	// restart, and stops when they are gone.
	Retire bool
}

// Plugin is a running device plugin.
type Plugin struct {
	options   Options
	inventory *inventory.Inventory
	events    *events.Recorder
	memlock   *rlimit.Guard
	rivals    *rival.Guard
	resources []*resource
	// runtime is nil without NRI.
	runtime *nri.Plugin
	specMu  sync.Mutex

	ctx   context.Context
	stop  context.CancelCauseFunc
	tasks sync.WaitGroup
}

// Start brings the plugin up. It runs until ctx ends or it fails; see [Plugin.Wait].
func Start(ctx context.Context, options Options) (*Plugin, error) {
	options.Shares = max(options.Shares, 1)
	options.CDIDir = filepath.Clean(options.CDIDir)
	p := &Plugin{options: options, inventory: &inventory.Inventory{}}
	p.ctx, p.stop = context.WithCancelCause(ctx)
	p.events = events.New(p.ctx, options.Client.CoreV1(), options.NodeName)
	p.memlock = rlimit.NewGuard(options.Client, p.events)
	if err := p.start(); err != nil {
		p.stop(access.Explain(err))
		return nil, errors.Join(p.Wait(), ctx.Err())
	}
	return p, nil
}

// start leaves no gap: the spec is right and NRI is connected before the kubelet may allocate.
func (p *Plugin) start() error {
	dirs := []string{p.options.CDIDir}
	if !p.options.Retire {
		dirs = append(dirs, p.options.DevicePluginDir)
	}
	for _, dir := range dirs {
		if err := os.MkdirAll(dir, 0o775); err != nil {
			return fmt.Errorf("create directory: %w", err)
		}
		if err := atomicfile.Try(dir); err != nil && !errors.Is(err, syscall.ENOSPC) {
			return err
		}
	}
	if err := p.watchHost(); err != nil {
		return err
	}
	if err := p.syncSpec(); err != nil {
		klog.FromContext(p.ctx).Error(access.Explain(err), "Cannot write the CDI spec; will retry")
	}
	if p.options.NRISocket != "" {
		dirs = append(dirs, filepath.Dir(p.options.NRISocket))
		p.runtime = nri.Start(p.ctx, p.options.NRISocket, holders{p})
	}
	if err := p.watchRivals(); err != nil {
		return err
	}
	p.spawn(p.keepSpec)
	p.spawn(func(ctx context.Context) error { return dirwatch.Mounted(ctx, dirs) })
	if p.options.Retire {
		p.spawn(p.retire)
		return nil
	}
	removeDeadSockets(p.rivals.Node, p.options.DevicePluginDir)
	for class, name := range p.options.Resources {
		r := &resource{Plugin: p, class: class, name: name, state: errStarting}
		p.resources = append(p.resources, r)
		p.spawn(r.keepRegistered)
	}
	// These are not waited for, since a read can hang.
	go p.inventory.PollHealth(p.ctx, p.options.Host)
	go p.options.Reporter.WatchHardware(p.ctx, p.inventory, p.options.Host.FS())
	return nil
}

// watchHost returns after the first scan.
func (p *Plugin) watchHost() error {
	scanned := p.inventory.Changed.Wait()
	p.spawn(func(ctx context.Context) error {
		return p.options.Host.Watch(ctx, func(host device.Snapshot) { p.inventory.Scanned(klog.FromContext(ctx), host) })
	})
	select {
	case <-scanned:
		return nil
	case <-p.ctx.Done():
		return context.Cause(p.ctx)
	}
}

func (p *Plugin) watchRivals() error {
	node, err := nodefs.Open("/")
	if err != nil {
		return err
	}
	o := p.options
	p.rivals = &rival.Guard{
		Self: rival.Self{
			API: rival.DevicePlugin, Driver: o.DriverName, KubeletDir: o.KubeletDir, DevicePluginDir: o.DevicePluginDir,
			Resources: o.Resources, Shares: o.Shares,
		},
		Node: node, NodeName: o.NodeName, Pods: o.Client.CoreV1(), Inventory: p.inventory, Delay: o.TakeoverDelay,
		Report: func(findings ...finding.Finding) { o.Reporter.Set("rivals", findings...) },
	}
	if o.Retire {
		// From the DRA driver's side, the conflicts are what this plugin has left.
		p.rivals.Self.API, p.rivals.Report = rival.DRA, nil
	}
	p.rivals.Check(p.ctx)
	p.spawn(p.rivals.Run)
	return nil
}

// spawn runs a task whose failure stops the plugin.
func (p *Plugin) spawn(task func(context.Context) error) {
	p.tasks.Go(func() {
		if err := task(p.ctx); err != nil {
			p.stop(access.Explain(err))
		}
	})
}

// Wait blocks until the plugin has stopped, and returns the failure that stopped
// it, if any. The spec stays, so that containers can restart meanwhile.
func (p *Plugin) Wait() error {
	<-p.ctx.Done()
	p.tasks.Wait()
	if err := context.Cause(p.ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// Ready returns why pods cannot yet get devices on this node, or nil. Having no
// devices is no reason, and neither is a rival: an update would wait for ever
// for the old pod, which goes only when this one is ready.
func (p *Plugin) Ready() error {
	for _, r := range p.resources {
		if _, err := r.status(); err != nil {
			return err
		}
	}
	if p.options.InjectNRI {
		return p.runtimeErr()
	}
	return nil
}

// Live calls the plugin through its sockets, as the kubelet does.
func (p *Plugin) Live(ctx context.Context) error {
	var errs []error
	for _, r := range p.resources {
		errs = append(errs, r.live(ctx))
	}
	return errors.Join(errs...)
}

// runtimeErr returns why containers are not being adjusted, or nil.
func (p *Plugin) runtimeErr() error {
	if p.runtime == nil {
		return errors.New("the plugin runs without NRI")
	}
	return p.runtime.Err()
}
