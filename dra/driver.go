// Package dra is the kubelet plugin. It publishes a node's devices as
// ResourceSlices, prepares claims, and tells package nri what each container is due.
package dra

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/agent"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/access"
	"github.com/fabricwire/fabricwire/internal/node/rival"
)

// Options configure a Driver. Paths are the same in the driver's container as on the host.
type Options struct {
	Host   *device.Host
	Client kubernetes.Interface

	DriverName, NodeName string
	// PodUID tells this process from the other one during a rolling update.
	PodUID             string
	KubeletDir, CDIDir string
	// NRISocket is empty to run without NRI.
	NRISocket string
	// InjectNRI makes NRI alone deliver nodes and mounts, for a runtime whose CDI is off.
	InjectNRI bool

	// Shares is how many claims may hold one verbs device. Below 2, devices are exclusive.
	Shares int
	// ClaimStatus has the driver write each prepared device into its claim's status.
	ClaimStatus bool

	// DRANETAttributes gives EFAs the attributes of AWS's DRA driver too. The driver name dra.net implies it.
	DRANETAttributes bool

	// The driver withholds devices from other allocators, until those have been gone for TakeoverDelay.
	// It looks for device plugins in DevicePluginDir, and among those that serve Resources.
	TakeoverDelay   time.Duration
	DevicePluginDir string
	Resources       ResourceNames
	// Retire offers nothing. The driver only serves the claims of an earlier one, and stops when they are gone.
	Retire bool

	// Memlock is the limit for classes that set none; see [cdi.Edits].
	Memlock       uint64
	MountProfiles map[string][]cdi.Mount
}

// ResourceNames are the extended resources under which a device plugin would
// offer each class of device, such as vpc.amazonaws.com/efa. Any may be empty.
type ResourceNames struct{ EFA, RDMA, Neuron string }

func (n ResourceNames) byClass() api.Resources {
	all := api.Resources{api.EFA: n.EFA, api.RDMA: n.RDMA, api.Neuron: n.Neuron}
	maps.DeleteFunc(all, func(_ api.Class, name string) bool { return name == "" })
	return all
}

// Driver is a running plugin.
type Driver struct {
	options Options
	layout  layout
	policy  grant.Policy

	agent *agent.Agent
	store *grant.Store
	// metadata and orphans, which tells since when a damaged claim has been gone, belong to the store's lock.
	metadata metadataWriter
	orphans  map[string]time.Time
	pods     *podCache
	kubelet  *registration
	helper   *kubeletplugin.Helper
	// statuses is nil without ClaimStatus.
	statuses  *statusQueue
	published atomic.Bool
	// serving is false while another process has the driver's name.
	serving atomic.Bool
	// ctx ends when the driver stops.
	ctx context.Context
}

// Start brings the driver up. It runs until ctx ends or it fails; see [Driver.Wait].
func Start(ctx context.Context, options Options) (*Driver, error) {
	if options.InjectNRI && options.NRISocket == "" {
		return nil, errors.New("injection through NRI needs an NRI socket")
	}
	instance := sha256.Sum256([]byte(options.PodUID))
	d := &Driver{
		options: options,
		policy:  grant.Policy{Memlock: grant.Memlock(options.Memlock), Profiles: options.MountProfiles},
		layout: layout{
			driver:      options.DriverName,
			instance:    fmt.Sprintf("%x", instance[:4]),
			pluginDir:   filepath.Join(options.KubeletDir, "plugins", options.DriverName),
			registryDir: filepath.Join(options.KubeletDir, "plugins_registry"),
			cdiDir:      filepath.Clean(options.CDIDir),
		},
		kubelet: newRegistration(),
		orphans: map[string]time.Time{},
	}
	self := rival.Self{
		API: rival.DRA, Driver: options.DriverName, KubeletDir: options.KubeletDir, DevicePluginDir: options.DevicePluginDir,
		Resources: options.Resources.byClass(), Prepared: d.prepared,
	}
	if options.Retire {
		d.layout.instance = rival.RetiringPrefix + d.layout.instance
		// From the device plugin's side, the process that this one follows is a rival.
		self.API = rival.DevicePlugin
	}
	if err := d.layout.checkSockets(); err != nil {
		return nil, err
	}
	d.metadata.layout = d.layout
	d.agent, d.ctx = agent.New(context.WithoutCancel(ctx), agent.Config{
		Host: options.Host, Client: options.Client, NodeName: options.NodeName,
		Dirs: []string{d.layout.pluginDir, d.layout.registryDir, d.layout.cdiDir}, NRISocket: options.NRISocket,
		Self: self, TakeoverDelay: options.TakeoverDelay, Retire: options.Retire,
	})
	forget := context.AfterFunc(ctx, func() {
		d.kubelet.drain()
		d.agent.Stop(nil)
	})
	context.AfterFunc(d.ctx, func() { forget() })
	d.pods = newPodCache(d.ctx, options.Client, options.NodeName)
	err := d.agent.Start(d.restoreState, d.due)
	if err == nil {
		d.startStatus()
		d.agent.Go(d.keepFiles)
		d.agent.Go(d.sweep)
		err = d.serve()
	}
	if err != nil {
		d.agent.Stop(err)
		return nil, errors.Join(d.Wait(), ctx.Err())
	}
	return d, nil
}

// restoreState takes over the claims of the last process.
func (d *Driver) restoreState() error {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return fmt.Errorf("read the boot id: %w", err)
	}
	if d.store, err = grant.OpenStore(d.layout.pluginDir, strings.TrimSpace(string(bootID))); err != nil {
		return err
	}
	d.rebuild(d.ctx)
	if err := d.syncFiles(); err != nil {
		// A full disk must not keep the driver from unpreparing.
		klog.FromContext(d.ctx).Error(access.Explain(err), "Cannot restore CDI specs; will retry")
	}
	return nil
}

// Wait blocks until the driver has stopped, and returns the failure that stopped
// it, if any. Slices, specs and state stay for its successor.
func (d *Driver) Wait() error {
	err := d.agent.Wait()
	d.helper.Stop()
	if d.store != nil {
		_ = d.store.Close()
	}
	return err
}

// Ready returns why pods cannot yet get devices on this node, or nil. Having no
// devices is no reason, and neither is waiting for another allocator to go.
func (d *Driver) Ready() error {
	if !d.serving.Load() {
		return nil
	}
	if err := d.kubelet.problem(d.layout); err != nil {
		return err
	}
	if !d.published.Load() {
		return errors.New("devices are not published yet: they are still appearing, or the API server has not accepted them")
	}
	if d.options.InjectNRI {
		return d.agent.RuntimeErr()
	}
	return nil
}
