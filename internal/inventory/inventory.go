// Package inventory keeps a node's hardware and its health up to date for the
// plugins that serve it.
package inventory

import (
	"context"
	"reflect"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/slow"
	"github.com/fabricwire/fabricwire/internal/host/wake"
	"github.com/fabricwire/fabricwire/internal/node/health"
)

// healthInterval is how often counters are read.
const healthInterval = 30 * time.Second

const counterPatience = time.Second

// View is the hardware at one moment.
type View struct {
	// Host is what holders are served from.
	Host device.Snapshot
	// Scans counts the snapshots so far, and so tells whether Host has changed.
	Scans int
	// States are what new claims are offered. They mean nothing until Settled.
	States  []health.State
	Settled bool
}

// Inventory holds the latest View. The zero value is ready.
type Inventory struct {
	Changed wake.Signal

	counters slow.Reads[[]device.Counter]

	mu      sync.Mutex
	tracker health.Tracker
	view    View
}

// Current returns the latest View.
func (i *Inventory) Current() View {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.view
}

// update applies a change and judges the devices again.
func (i *Inventory) update(logger klog.Logger, change func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	before := i.view
	change()
	i.view.States, i.view.Settled = i.tracker.Observe(i.view.Host, time.Now())
	if reflect.DeepEqual(before, i.view) {
		return
	}
	was := map[string]string{}
	for _, state := range before.States {
		was[state.Name] = state.Code
	}
	for _, state := range i.view.States {
		if state.Code != was[state.Name] {
			logger.Info("Device health changed", "device", state.Name, "healthy", state.Healthy(), "reason", state.Reason)
		}
	}
	i.Changed.Fire()
}

// Scanned takes in a new snapshot.
func (i *Inventory) Scanned(logger klog.Logger, host device.Snapshot) {
	logger.Info("Scanned the host", "devices", len(host.Devices), "skipped", len(host.Skipped), "settling", host.Settling)
	for _, skipped := range host.Skipped {
		logger.V(1).Info("Skipped a device", "device", skipped.Name, "reason", skipped.Reason)
	}
	i.update(logger, func() { i.view.Host, i.view.Scans = host, i.view.Scans+1 })
}

// PollHealth calls CheckHealth until ctx ends, which also lets damping run out.
func (i *Inventory) PollHealth(ctx context.Context, host *device.Host) {
	for wake.Sleep(ctx, healthInterval) {
		i.CheckHealth(klog.FromContext(ctx), host)
	}
}

// CheckHealth looks for unanswered commands.
func (i *Inventory) CheckHealth(logger klog.Logger, host *device.Host) {
	running := map[string]*slow.Read[[]device.Counter]{}
	for _, dev := range i.Current().Host.Devices {
		if dev.Type == device.EFA {
			running[dev.Name] = i.counters.Start(dev.Name, func() []device.Counter {
				return host.Counters(dev, func(name string) bool { return name == health.LostCommands })
			})
		}
	}
	lost := map[string]uint64{}
	for name, read := range running {
		// A card that hangs is left out, and holds up none of the others for long.
		if counters, _ := read.Within(counterPatience); len(counters) > 0 {
			lost[name] = counters[len(counters)-1].Value
		}
	}
	i.update(logger, func() {
		for name, value := range lost {
			i.tracker.Count(name, value)
		}
	})
}
