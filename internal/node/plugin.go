// Package node is the node plugin. It owns the [State] of a node's cards, from
// which the allocators offer them, and the order in which its parts start and stop.
package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/access"
	"github.com/fabricwire/fabricwire/internal/host/atomicfile"
	"github.com/fabricwire/fabricwire/internal/host/dirwatch"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/node/events"
	"github.com/fabricwire/fabricwire/internal/node/report"
	"github.com/fabricwire/fabricwire/nri"
)

const clusterPatience = 3 * time.Second

// Plugin is a running node plugin.
type Plugin struct {
	env        *Env
	loop       *loop
	allocators []Allocator
	bootID     string

	// The allocators stop first, since the calls that they finish need all the rest.
	serving, supporting stage
	failure             atomic.Pointer[error]
}

// stage is a set of tasks that stop together.
type stage struct {
	ctx   context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup
}

// Start brings the plugin up. It runs until ctx ends or it fails; see [Plugin.Wait].
func Start(ctx context.Context, config Config, allocators ...NewAllocator) (*Plugin, error) {
	p := &Plugin{loop: newLoop()}
	p.serving.ctx, p.serving.stop = context.WithCancel(ctx)
	p.supporting.ctx, p.supporting.stop = context.WithCancel(context.WithoutCancel(ctx))
	p.env = &Env{
		Config: config, State: p.loop.current.Load, Runtime: &Runtime{},
		Events:   events.New(p.supporting.ctx, config.Client.CoreV1(), config.NodeName),
		Reporter: report.New(config.Client.CoreV1(), config.NodeName),
	}
	if err := p.start(p.serving.ctx, allocators); err != nil {
		p.fail(err)
		return nil, errors.Join(p.Wait(), ctx.Err())
	}
	return p, nil
}

// start goes in an order that leaves no gap: specs are right before the runtime may
// ask, and the State is whole before the kubelet is let in.
func (p *Plugin) start(ctx context.Context, allocators []NewAllocator) error {
	if err := p.openFiles(ctx); err != nil {
		return err
	}
	p.env.Rivals = p.newRivalWatcher(p.supporting.ctx)
	p.background(func(ctx context.Context) error {
		p.loop.run(ctx, &p.env.Config)
		return nil
	})
	p.followNode(ctx)
	if err := p.followHost(ctx); err != nil {
		return err
	}
	// A restart gives a dead card no second chance, not even in a spec.
	p.followCounters()
	if err := p.followDelivery(ctx); err != nil {
		return err
	}
	for _, build := range allocators {
		allocator, err := build(ctx, p.env)
		if err != nil {
			return err
		}
		p.allocators = append(p.allocators, allocator)
	}
	p.keepFiles(ctx)
	p.connectRuntime()

	p.awaitCluster(ctx, p.followTaintRules())
	p.followRivals(ctx)
	p.followPredecessor()
	if err := p.followLedger(ctx); err != nil {
		return err
	}
	p.background(p.followKubeletVersion)
	p.background(p.reportFaults)
	p.background(p.warnOfPorts)
	p.background(func(ctx context.Context) error {
		p.env.Reporter.Run(ctx)
		return nil
	})
	for _, allocator := range p.allocators {
		p.run(&p.serving, allocator.Run)
	}
	return nil
}

// awaitCluster gives the API server a moment to tell what keeps cards from new holders. The old ones are served without it.
func (p *Plugin) awaitCluster(ctx context.Context, rulesRead <-chan struct{}) {
	ctx, cancel := context.WithTimeout(ctx, clusterPatience)
	defer cancel()
	select {
	case <-rulesRead:
	case <-ctx.Done():
	}
	p.await(ctx, func(s *State) bool { return s.Mode != "" })
}

func (p *Plugin) openFiles(ctx context.Context) error {
	for _, dir := range p.env.writtenDirs() {
		if err := os.MkdirAll(dir, 0o775); err != nil {
			return fmt.Errorf("create directory: %w", err)
		}
		// A full disk must not keep the plugin from unpreparing.
		if err := atomicfile.Try(dir); err != nil && !errors.Is(err, syscall.ENOSPC) {
			return err
		}
	}
	boot, err := bootID()
	if err != nil {
		return err
	}
	p.bootID = boot
	if p.env.Ledger, err = grant.OpenStore(ctx, p.env.PluginDir(), boot); err != nil {
		return err
	}
	p.env.Files, err = nodefs.Open("/")
	return err
}

func (p *Plugin) connectRuntime() {
	mounted := p.env.writtenDirs()
	if socket := p.env.NRISocket; socket != "" {
		ctx := p.supporting.ctx
		plugin := nri.Start(ctx, socket, runtimeSource{p})
		p.env.Runtime.plugin.Store(plugin)
		// A call that came after the ledger was closed would fail its container.
		p.supporting.tasks.Go(plugin.Wait)
		mounted = append(mounted, filepath.Dir(socket))
	}
	p.background(func(ctx context.Context) error { return dirwatch.Mounted(ctx, mounted) })
}

func (p *Plugin) background(task func(context.Context) error) { p.run(&p.supporting, task) }

// run starts a task whose failure stops the plugin.
func (p *Plugin) run(s *stage, task func(context.Context) error) {
	s.tasks.Go(func() {
		if err := task(s.ctx); err != nil {
			p.fail(err)
		}
	})
}

// fail stops the plugin. What goes wrong once it is stopping is no failure.
func (p *Plugin) fail(err error) {
	if p.serving.ctx.Err() == nil {
		p.failure.CompareAndSwap(nil, &err)
	}
	p.serving.stop()
}

// Wait blocks until every part has stopped, and returns the failure that stopped
// them, if any. Slices, specs and the ledger stay for the next process.
func (p *Plugin) Wait() error {
	<-p.serving.ctx.Done()
	p.serving.tasks.Wait()
	p.supporting.stop()
	p.supporting.tasks.Wait()
	if p.env.Ledger != nil {
		_ = p.env.Ledger.Close()
	}
	if err := p.failure.Load(); err != nil {
		return access.Explain(*err)
	}
	return nil
}

// Ready returns why pods cannot yet get devices on this node, or nil. Having no devices
// is no reason. Neither is waiting for another allocator or an older pod to go: an
// update removes that only when this one is ready.
func (p *Plugin) Ready() error {
	if p.env.State().Mode == "" {
		return fmt.Errorf("the labels and cordons of node %s have not been read from the API server yet; the driver must be allowed to list and watch nodes", p.env.NodeName)
	}
	for _, allocator := range p.allocators {
		if err := allocator.Ready(); err != nil {
			return err
		}
	}
	if p.env.InjectNRI {
		return p.env.Runtime.Err()
	}
	return nil
}

// Live calls the plugin through its sockets, as the kubelet does.
func (p *Plugin) Live(ctx context.Context) error {
	var errs []error
	for _, allocator := range p.allocators {
		errs = append(errs, allocator.Live(ctx))
	}
	return errors.Join(errs...)
}
