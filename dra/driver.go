// Package dra is the kubelet plugin. It publishes a node's devices as
// ResourceSlices, prepares claims, and tells package nri what each container is due.
package dra

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/access"
	"github.com/fabricwire/fabricwire/internal/events"
	"github.com/fabricwire/fabricwire/internal/extended"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/inventory"
	"github.com/fabricwire/fabricwire/internal/report"
	"github.com/fabricwire/fabricwire/internal/rival"
	"github.com/fabricwire/fabricwire/internal/rlimit"
	"github.com/fabricwire/fabricwire/nri"
)

// Options configure a Driver. Paths are the same in the driver's container as on the host.
type Options struct {
	Host   *device.Host
	Client kubernetes.Interface
	// Reporter, if set, is given the faults that keep this node's devices from use.
	Reporter *report.Reporter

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
	Resources       extended.Resources
	// Retire offers nothing. The driver only serves the claims of an earlier one, and stops when they are gone.
	Retire bool

	// Memlock is the limit for classes that set none; see [cdi.Edits].
	Memlock       uint64
	MountProfiles map[string][]cdi.Mount
}

// Driver is a running plugin.
type Driver struct {
	options Options
	layout  layout
	policy  grant.Policy

	store     *grant.Store
	inventory *inventory.Inventory
	events    *events.Recorder
	pods      *podCache
	memlock   *rlimit.Guard
	kubelet   *registration
	helper    *kubeletplugin.Helper
	// statuses is nil without ClaimStatus.
	statuses statusQueue
	// runtime is nil without NRI.
	runtime   *nri.Plugin
	published atomic.Bool
	rivals    *rival.Guard
	// serving is false while another process has the driver's name.
	serving atomic.Bool

	ctx   context.Context
	stop  context.CancelCauseFunc
	tasks sync.WaitGroup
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
		inventory: &inventory.Inventory{},
		kubelet:   newRegistration(),
	}
	if options.Retire {
		d.layout.instance = rival.RetiringPrefix + d.layout.instance
	}
	d.ctx, d.stop = context.WithCancelCause(ctx)
	d.events = events.New(d.ctx, options.Client.CoreV1(), options.NodeName)
	d.pods = newPodCache(d.ctx, options.Client, options.NodeName)
	d.memlock = rlimit.NewGuard(options.Client, d.events)
	if err := d.start(); err != nil {
		d.stop(access.Explain(err))
		return nil, errors.Join(d.Wait(), ctx.Err())
	}
	return d, nil
}

// start goes in an order that leaves no gap: specs are right before the runtime
// may ask, and NRI is connected before the kubelet may prepare.
func (d *Driver) start() error {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return fmt.Errorf("read the boot id: %w", err)
	}
	if err := d.layout.create(); err != nil {
		return err
	}
	if d.store, err = grant.OpenStore(d.layout.pluginDir, strings.TrimSpace(string(bootID))); err != nil {
		return err
	}
	scanned := d.inventory.Changed.Wait()
	d.spawn(func(ctx context.Context) error { return d.options.Host.Watch(ctx, d.hardwareChanged) })
	select {
	case <-scanned:
	case <-d.ctx.Done():
		return context.Cause(d.ctx)
	}
	d.rebuild(d.ctx)
	if err := d.syncSpecs(); err != nil {
		// A full disk must not keep the driver from unpreparing.
		klog.FromContext(d.ctx).Error(access.Explain(err), "Cannot restore CDI specs; will retry")
	}
	d.startStatus()
	if d.options.NRISocket != "" {
		d.runtime = nri.Start(d.ctx, d.options.NRISocket, holders{d})
	}
	if err := d.serve(); err != nil {
		return err
	}
	d.spawn(d.keepSpecs)
	d.spawn(d.sweep)
	d.spawn(d.watchMounts)
	// These are not waited for, since a read can hang.
	go d.inventory.PollHealth(d.ctx, d.options.Host)
	if d.options.Reporter != nil {
		go d.options.Reporter.WatchHardware(d.ctx, d.inventory, d.options.Host.FS())
	}
	return nil
}

func (d *Driver) hardwareChanged(host device.Snapshot) {
	d.inventory.Scanned(klog.FromContext(d.ctx), host)
}

// spawn runs a task whose failure stops the driver.
func (d *Driver) spawn(task func(context.Context) error) {
	d.tasks.Go(func() {
		if err := task(d.ctx); err != nil {
			d.stop(access.Explain(err))
		}
	})
}

// Wait blocks until the driver has stopped, and returns the failure that stopped
// it, if any. Slices, specs and state stay for its successor.
func (d *Driver) Wait() error {
	<-d.ctx.Done()
	d.tasks.Wait()
	d.helper.Stop()
	if d.store != nil {
		_ = d.store.Close()
	}
	if err := context.Cause(d.ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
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
		return d.runtimeErr()
	}
	return nil
}

// runtimeErr returns why containers are not being adjusted, or nil.
func (d *Driver) runtimeErr() error {
	if d.runtime == nil {
		return errors.New("the driver runs without NRI")
	}
	return d.runtime.Err()
}
