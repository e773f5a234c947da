package node

import (
	"context"
	"os"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/dirwatch"
	"github.com/fabricwire/fabricwire/internal/host/wake"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/node/rival"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// Each function here feeds the loop from one source. It returns once the State
// has the first reading, and leaves a task to follow the rest.

const (
	// ledgerRest lets one reading of the ledger cover a burst of prepares. ledgerInterval lets a waiting claim expire.
	ledgerRest, ledgerInterval = 50 * time.Millisecond, 30 * time.Second
	// predecessorPatience is far above the time for which two pods of an update overlap.
	predecessorPatience = 2 * time.Minute
)

func (p *Plugin) followHost(ctx context.Context) error {
	memory, err := p.env.Memory()
	if err != nil {
		return err
	}
	earlier, err := memory.Load(p.env.Neuron)
	if err != nil {
		return err
	}
	logger := klog.FromContext(ctx)
	p.background(func(ctx context.Context) error { return p.rememberCards(ctx, memory) })
	p.background(func(ctx context.Context) error {
		return p.env.Host.Watch(ctx, func(host device.Snapshot) {
			logger.Info("Scanned the host", "devices", len(host.Devices), "skipped", len(host.Skipped), "settling", host.Settling)
			for _, skipped := range host.Skipped {
				logger.V(1).Info("Skipped a device", "device", skipped.Name, "reason", skipped.Reason)
			}
			p.loop.tell(func(in *inputs) { in.host, in.scans, in.earlier = host, in.scans+1, earlier })
		})
	})
	p.await(ctx, func(s *State) bool { return s.Scans > 0 })
	return ctx.Err()
}

func (p *Plugin) followCounters() {
	// The faults are taken within the loop, so that older ones cannot overtake newer ones.
	tell := func() { p.loop.tell(func(in *inputs) { in.probed = p.env.Probe.Faults() }) }
	p.env.Probe = health.NewProbe(p.env.Host, tell)
	p.env.Probe.Run(p.env.State().scanned.Devices)
	p.background(func(ctx context.Context) error {
		for wake.Tick(ctx, health.BeatInterval) {
			state := p.env.State()
			p.env.Probe.Beat(state.scanned.Devices)
			// Nothing else tells the loop that a flapping card has been held back for long enough.
			if slices.ContainsFunc(state.Devices, func(d Device) bool { return d.Code == health.Flapping }) {
				tell()
			}
		}
		return nil
	})
}

func (p *Plugin) followLedger(ctx context.Context) error {
	read := func(ctx context.Context) error {
		use, err := grant.Read(ctx, p.env.Ledger, func(l *grant.Ledger) grant.Use {
			_ = l.Expire(time.Now()) // one that stays in the file counts for nothing
			return l.Use(time.Now())
		})
		if err == nil {
			p.loop.tellUse(use)
		}
		return err
	}
	logger, interval := klog.FromContext(ctx), ledgerInterval
	// The other process of an update changes the ledger too.
	var written wake.Signal
	changed, byOther := p.env.Ledger.Changed(), written.Wait()
	err := dirwatch.Start(p.supporting.ctx, p.env.Ledger.Dirs(), func(dirwatch.Event) {
		if p.env.Ledger.Outdated() {
			written.Fire()
		}
	})
	if err != nil {
		logger.Error(err, "Cannot watch the ledger; polling instead")
		interval = 2 * time.Second
	}
	if err := read(ctx); err != nil {
		return err
	}
	p.background(func(ctx context.Context) error {
		for {
			rested := time.Now().Add(ledgerRest)
			select {
			case <-ctx.Done():
				return nil
			case <-changed:
			case <-byOther:
			case <-time.After(interval):
			}
			if rest := time.Until(rested); rest > 0 {
				wake.Sleep(ctx, rest)
			}
			changed, byOther = p.env.Ledger.Changed(), written.Wait()
			if err := read(ctx); err != nil && ctx.Err() == nil {
				logger.Error(err, "Cannot read the ledger; will retry")
			}
		}
	})
	return nil
}

func (p *Plugin) newRivalWatcher(ctx context.Context) *rival.Watcher {
	prepared := func(namespace, claim string) bool {
		// If the ledger cannot be read the claim passes for a rival's, which is the safe side.
		grants, _ := grant.Read(ctx, p.env.Ledger, (*grant.Ledger).All)
		return slices.ContainsFunc(grants, func(g *grant.Grant) bool { return g.Namespace == namespace && g.Name == claim })
	}
	return &rival.Watcher{
		Self: rival.Self{
			Driver: p.env.DriverName, KubeletDir: p.env.KubeletDir, DevicePluginDir: p.env.DevicePluginDir,
			Pools: p.env.Plan.Published(), Prepared: prepared,
		},
		Node: p.env.Files, Listing: os.DirFS("/"), NodeName: p.env.NodeName, Delay: p.env.TakeoverDelay,
		Claims: p.env.Client.ResourceV1(), Sandboxes: p.env.Runtime.Pods,
		Host: func() (device.Snapshot, <-chan struct{}) {
			state := p.env.State()
			return state.scanned, state.Replaced()
		},
		Changed: func(conflicts rival.Conflicts) { p.loop.tell(func(in *inputs) { in.conflicts = conflicts }) },
	}
}

func (p *Plugin) followRivals(ctx context.Context) {
	p.env.Rivals.Check(ctx)
	p.background(p.env.Rivals.Run)
}

// followPredecessor must come before this process has sockets of its own.
func (p *Plugin) followPredecessor() {
	sockets := p.env.Rivals.Self.OwnSockets(p.env.Files)
	mode := rival.ModeOf(sockets)
	if mode == "" {
		return
	}
	p.loop.tell(func(in *inputs) { in.predecessor = mode })
	p.background(func(ctx context.Context) error {
		klog.FromContext(ctx).Info("Another fabricwire runs on this node", "api", mode)
		for since := time.Now(); len(rival.Live(p.env.Files, sockets)) > 0; {
			if state := p.env.State(); time.Since(since) > predecessorPatience && !state.MayServe(state.Mode) {
				p.env.Reporter.Set("predecessor", finding.New(finding.Error, rival.Code,
					"another fabricwire serves only %s on this node, so this one opens no other API", mode).
					WithFix("Remove the other pod or release. This one takes over by itself."))
			}
			if !wake.Sleep(ctx, 250*time.Millisecond) {
				return nil
			}
		}
		p.env.Reporter.Set("predecessor")
		p.loop.tell(func(in *inputs) { in.predecessor = "" })
		return nil
	})
}
