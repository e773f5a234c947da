// Package deviceplugin offers a node's devices as extended resources, through
// the kubelet's device plugin API. The kubelet does the accounting, so the
// plugin keeps no state.
package deviceplugin

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/agent"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/access"
	"github.com/fabricwire/fabricwire/internal/node/rival"
)

// Options configure a Plugin. Paths are the same in its container as on the host.
type Options struct {
	Host   *device.Host
	Client kubernetes.Interface

	NodeName string
	// DriverName is that of the DRA driver which the node ran before, or runs next.
	DriverName                          string
	KubeletDir, DevicePluginDir, CDIDir string
	// NRISocket is empty to run without NRI.
	NRISocket string
	// InjectNRI makes NRI alone deliver nodes and mounts, for a runtime whose CDI is off.
	InjectNRI bool

	// Resources are the classes to offer.
	Resources api.Resources
	// Terms are what comes with a device of each class.
	Terms map[api.Class]grant.Terms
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
	agent     *agent.Agent
	resources []*resource
	specMu    sync.Mutex
	// registered is set once the kubelet allocates through this process and no other.
	registered atomic.Bool
	// earlierPods are those that had devices by then.
	earlierPods func() (map[string]bool, error)
	// ctx ends when the plugin stops.
	ctx context.Context
}

// Start brings the plugin up. It runs until ctx ends or it fails; see [Plugin.Wait].
func Start(ctx context.Context, options Options) (*Plugin, error) {
	options.Shares = max(options.Shares, 1)
	options.CDIDir = filepath.Clean(options.CDIDir)
	config := agent.Config{
		Host: options.Host, Client: options.Client, NodeName: options.NodeName,
		Dirs: []string{options.CDIDir, options.DevicePluginDir}, NRISocket: options.NRISocket,
		Self: rival.Self{
			API: rival.DevicePlugin, Driver: options.DriverName, KubeletDir: options.KubeletDir, DevicePluginDir: options.DevicePluginDir,
			Resources: options.Resources, Shares: options.Shares,
		},
		TakeoverDelay: options.TakeoverDelay, Retire: options.Retire,
	}
	if options.Retire {
		// From the DRA driver's side, the conflicts are what this plugin has left.
		config.Self.API, config.Dirs = rival.DRA, []string{options.CDIDir}
	}
	p := &Plugin{options: options}
	p.earlierPods = sync.OnceValues(p.allocatedPods)
	p.agent, p.ctx = agent.New(ctx, config)
	if err := p.agent.Start(p.restoreSpec, p.due); err != nil {
		p.agent.Stop(err)
		return nil, errors.Join(p.Wait(), ctx.Err())
	}
	p.agent.Go(p.keepSpec)
	if options.Retire {
		p.agent.Go(p.retire)
		return p, nil
	}
	removeDeadSockets(p.agent.Rivals.Node, options.DevicePluginDir)
	for class, name := range options.Resources {
		r := &resource{Plugin: p, class: class, name: name, state: errStarting}
		p.resources = append(p.resources, r)
		p.agent.Go(r.keepRegistered)
	}
	return p, nil
}

func (p *Plugin) restoreSpec() error {
	if err := p.syncSpec(); err != nil {
		klog.FromContext(p.ctx).Error(access.Explain(err), "Cannot write the CDI spec; will retry")
	}
	return nil
}

// Wait blocks until the plugin has stopped, and returns the failure that stopped
// it, if any. The spec stays, so that containers can restart meanwhile.
func (p *Plugin) Wait() error { return p.agent.Wait() }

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
		return p.agent.RuntimeErr()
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
