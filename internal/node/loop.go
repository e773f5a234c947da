package node

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/cordon"
	"github.com/fabricwire/fabricwire/internal/api/selection"
	"github.com/fabricwire/fabricwire/internal/api/taintrule"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node/delivery"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/node/pools"
	"github.com/fabricwire/fabricwire/internal/node/rival"
)

// inputs are the latest news from each of the node's sources.
type inputs struct {
	host  device.Snapshot
	scans int
	// earlier are the cards that earlier processes of this boot saw, and forgotten those whose loss is accepted.
	earlier   []device.Device
	forgotten []string

	probed                 map[string]health.Fault
	conflicts              rival.Conflicts
	delivery               delivery.Status
	use                    grant.Use
	mode, predecessor      api.Mode
	kubeletSparesDRALimits bool

	plan pools.Plan
	// labels and cordons are the Node's, and cards the plan's choice for those labels.
	labels  map[string]string
	cordons cordon.Set
	cards   selection.Filter
	// lastPools are those of the State before.
	lastPools map[string]pools.Pool

	// rules are the DeviceTaintRules that select cards of node.
	rules []taintrule.Rule
	node  string
}

// nextState computes the State and the turns that follow before. It depends on its arguments alone.
func nextState(in inputs, states []health.State, before turns, now time.Time, delay time.Duration) (*State, turns) {
	s := &State{
		Host: health.Usable(in.host, in.probed), scanned: in.host, Scans: in.scans, Conflicts: in.conflicts,
		Delivery: in.delivery, Mode: in.mode, Predecessor: in.predecessor, KubeletSparesDRALimits: in.kubeletSparesDRALimits,
	}
	s.place(in, states)
	var after turns
	s.Devices, after = divide(s.Devices, in, before, now, delay)
	for i, d := range s.Devices {
		s.Devices[i] = withhold(d, in)
	}
	s.strayCordons = strayCordons(in, states)
	return s, after
}

// standsWith reports whether nextState would return s and its turns again, had only in.use changed to use. That is so for
// most claims that come and go, and takes a small part of the time to find out.
func (s *State) standsWith(use grant.Use, in inputs, before turns, now time.Time, delay time.Duration) bool {
	if !maps.EqualFunc(use.Limits, in.use.Limits, slices.Equal) {
		return false
	}
	in.use = use
	devices, after := divide(s.Devices, in, before, now, delay)
	return maps.Equal(before, after) && slices.EqualFunc(s.Devices, devices, func(was, is Device) bool {
		is = withhold(is, in)
		return is.NoClaims == was.NoClaims && is.NoLimits == was.NoLimits &&
			is.Claimed == was.Claimed && is.ClaimShares == was.ClaimShares && is.LimitViaDRA == was.LimitViaDRA
	})
}

// loop owns the State. Sources send it news, and nothing that it does can wait.
type loop struct {
	news    chan news
	stopped chan struct{}
	current atomic.Pointer[State]
}

type news struct {
	// apply is nil if the news is the ledger's use.
	apply func(*inputs)
	use   grant.Use
	// taken is closed once the State shows it.
	taken chan struct{}
}

func newLoop() *loop {
	l := &loop{news: make(chan news), stopped: make(chan struct{})}
	l.current.Store(&State{replaced: make(chan struct{})})
	return l
}

// tell changes the inputs, and returns when the State shows that or the loop has stopped.
func (l *loop) tell(apply func(*inputs)) { l.send(news{apply: apply}) }

// tellUse is tell for the ledger, which changes with every pod.
func (l *loop) tellUse(use grant.Use) { l.send(news{use: use}) }

func (l *loop) send(n news) {
	n.taken = make(chan struct{})
	select {
	case l.news <- n:
		<-n.taken
	case <-l.stopped:
	}
}

func (l *loop) run(ctx context.Context, config *Config) {
	defer close(l.stopped)
	var (
		in      inputs
		tracker = health.Tracker{WithholdDegraded: config.WithholdDegraded}
		current turns
	)
	for {
		var turnEnds <-chan time.Time
		if end := current.nextEnd(); !end.IsZero() {
			turnEnds = time.After(time.Until(end))
		}
		n := news{taken: make(chan struct{})}
		select {
		case <-ctx.Done():
			return
		case <-turnEnds:
		case n = <-l.news:
			if n.apply != nil {
				n.apply(&in)
				break
			}
			stands := l.current.Load().standsWith(n.use, in, current, time.Now(), config.ReturnDelay)
			if in.use = n.use; stands {
				close(n.taken)
				continue
			}
		}
		var states []health.State
		settled, now := false, time.Now()
		if in.scans > 0 {
			tracker.Earlier, tracker.Forgotten, tracker.Faults = in.earlier, in.forgotten, in.probed
			tracker.Pools = in.plan.PoolsOn(in.labels)
			states, settled = tracker.Observe(in.host, now)
		}
		state, after := nextState(in, states, current, now, config.ReturnDelay)
		state.Settled, in.lastPools = settled, state.pools
		logTurns(klog.FromContext(ctx), current, after)
		current = after
		l.publish(klog.FromContext(ctx), state)
		close(n.taken)
	}
}

// publish replaces the State if next differs from it.
func (l *loop) publish(logger klog.Logger, next *State) {
	last := l.current.Load()
	next.replaced = last.replaced
	if reflect.DeepEqual(last, next) {
		return
	}
	was := map[string]Device{}
	for _, d := range last.Devices {
		was[d.Name] = d
	}
	for _, d := range next.Devices {
		if d.Code != was[d.Name].Code {
			logger.Info("Device health changed", "device", d.Name, "healthy", d.Healthy(), "reason", d.Reason)
		}
		if d.Cordon != was[d.Name].Cordon {
			logger.Info("A cordon changed", "device", d.Name, "cordoned", d.Cordon != "", "reason", d.Cordon)
		}
	}
	next.replaced = make(chan struct{})
	l.current.Store(next)
	close(last.replaced)
}

func logTurns(logger klog.Logger, before, after turns) {
	for pool, t := range after {
		switch t.api {
		case before[pool].api:
		case "":
			logger.Info("Cards are idle", "pool", pool)
		default:
			logger.Info("Cards are held", "pool", pool, "api", t.api)
		}
	}
}
