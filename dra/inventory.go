package dra

import (
	"context"
	"reflect"
	"sync"
	"time"

	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/health"
)

// healthInterval is how often counters are read and the kubelet is told again.
const healthInterval = 30 * time.Second

// view is the hardware at one moment.
type view struct {
	// host is what holders are served from.
	host device.Snapshot
	// states are what new claims are offered. They mean nothing until settled.
	states  []health.State
	settled bool
}

// inventory holds the latest view.
type inventory struct {
	changed signal

	mu      sync.Mutex
	tracker health.Tracker
	view    view
}

func (i *inventory) current() view {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.view
}

// update applies a change and judges the devices again.
func (i *inventory) update(logger klog.Logger, change func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	before := i.view
	change()
	i.view.states, i.view.settled = i.tracker.Observe(i.view.host, time.Now())
	if reflect.DeepEqual(before, i.view) {
		return
	}
	was := map[string]string{}
	for _, state := range before.states {
		was[state.Name] = state.Code
	}
	for _, state := range i.view.states {
		if state.Code != was[state.Name] {
			logger.Info("Device health changed", "device", state.Name, "healthy", state.Healthy(), "reason", state.Reason)
		}
	}
	i.changed.fire()
}

func (d *Driver) hardwareChanged(host device.Snapshot) {
	logger := klog.FromContext(d.ctx)
	logger.Info("Scanned the host", "devices", len(host.Devices), "skipped", len(host.Skipped), "settling", host.Settling)
	for _, skipped := range host.Skipped {
		logger.V(1).Info("Skipped a device", "device", skipped.Name, "reason", skipped.Reason)
	}
	d.inventory.update(logger, func() { d.inventory.view.host = host })
}

// pollHealth looks for unanswered commands, and lets damping run out.
func (d *Driver) pollHealth(ctx context.Context) {
	for ok := true; ok; ok = sleep(ctx, healthInterval) {
		lost := map[string]uint64{}
		for _, dev := range d.inventory.current().host.Devices {
			if dev.Type != device.EFA {
				continue
			}
			for _, counter := range d.options.Host.Counters(dev, func(name string) bool { return name == health.LostCommands }) {
				lost[dev.Name] = counter.Value
			}
		}
		d.inventory.update(klog.FromContext(ctx), func() {
			for name, value := range lost {
				d.inventory.tracker.Count(name, value, time.Now())
			}
		})
	}
}

// WatchHealthStatus feeds the allocatedResourcesStatus of holders' pods.
func (s kubeletService) WatchHealthStatus(ctx context.Context, reports chan<- kubeletplugin.DeviceHealthReport) error {
	// The server's shutdown waits for this call.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	known := map[string]bool{}
	for {
		changed := s.inventory.changed.wait()
		select {
		case reports <- s.healthReport(known):
		case <-ctx.Done():
			return nil
		}
		select {
		case <-changed:
		case <-time.After(healthInterval):
		case <-ctx.Done():
			return nil
		}
	}
}

// healthReport covers the devices of now, and those in known that have been
// deleted since the last report. It updates known.
func (d *Driver) healthReport(known map[string]bool) kubeletplugin.DeviceHealthReport {
	var report kubeletplugin.DeviceHealthReport
	add := func(name, fault string) {
		status := kubeletplugin.HealthStatusHealthy
		if fault != "" {
			status = kubeletplugin.HealthStatusUnhealthy
		}
		report.Devices = append(report.Devices, kubeletplugin.DeviceHealth{
			PoolName: d.options.NodeName, DeviceName: name, Health: status, Message: fault,
			LastUpdated: time.Now(), HealthCheckTimeout: 3 * healthInterval,
		})
	}
	states := d.inventory.current().states
	for _, state := range states {
		add(state.Name, state.Reason)
		delete(known, state.Name)
	}
	for name := range known {
		add(name, "it has been deleted")
	}
	clear(known)
	for _, state := range states {
		known[state.Name] = true
	}
	return report
}
