package gate

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
)

const (
	// pace is the least time between two looks at the cluster's holders, so that nodes which come together share one.
	pace = 2 * time.Second
	// recheck is how often a node asks again for a peer that another test has.
	recheck = 5 * time.Second
	// shunFor is how long a peer that has failed is not asked again.
	shunFor = 10 * time.Minute
)

// Run starts tests until ctx ends, and returns once they have cleaned up.
func (g *Gate) Run(ctx context.Context) {
	var tests sync.WaitGroup
	defer tests.Wait()
	for {
		if due := g.due(); len(due) > 0 {
			g.start(ctx, due, &tests)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pace):
		}
		select {
		case <-ctx.Done():
			return
		case <-g.wake:
		case <-time.After(recheck - pace):
		}
	}
}

// due returns the nodes that wait for a test, if there is room for one. Those that keep failing come last.
func (g *Gate) due() (due []*candidate) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(g.shunned, func(_ string, until time.Time) bool { return now.After(until) })
	for _, c := range g.nodes {
		if g.running < g.Parallel && c.verified == "" && !g.engaged[c.name] && !now.Before(c.due) {
			due = append(due, c)
		}
	}
	slices.SortFunc(due, func(a, b *candidate) int {
		return cmp.Or(a.failures-b.failures, a.arrived.Compare(b.arrived), strings.Compare(a.name, b.name))
	})
	return due
}

func (g *Gate) start(ctx context.Context, due []*candidate, tests *sync.WaitGroup) {
	peers, err := g.findPeers(ctx, due)
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, c := range due {
		switch {
		case ctx.Err() != nil, g.running == g.Parallel:
			return
		case g.nodes[c.name] != c:
			continue
		case err != nil:
			g.record(c, notRun(err))
			continue
		}
		peer, wait := g.choose(c, peers[c.kind])
		if wait {
			continue
		}
		if peer == "" && c.needsPeer {
			g.awaitPeer(c)
			continue
		}
		testCtx, stop := context.WithCancel(ctx)
		c.stop, c.progress = stop, "it is being tested with real traffic against "+cmp.Or(peer, "itself")
		g.running++
		g.engaged[c.name] = true
		if peer != "" {
			g.engaged[peer], c.tried[peer] = true, true
		}
		g.cluster.Changed(c.name)
		tests.Go(func() {
			defer stop()
			g.test(testCtx, c, peer)
		})
	}
}

// awaitPeer puts off a test that would prove nothing, and says so in the condition.
func (g *Gate) awaitPeer(c *candidate) {
	const remark = "; its next test waits for an open node of its kind to be idle"
	c.due = time.Now().Add(firstRetry)
	c.Reason, c.Cause = cmp.Or(c.Reason, readiness.VerifyInconclusive), strings.TrimSuffix(cmp.Or(c.Cause, "traffic failed against its last peer"), remark)+remark
	g.cluster.Changed(c.name)
}

func (g *Gate) test(ctx context.Context, c *candidate, peer string) {
	logger := klog.FromContext(ctx).WithValues("node", c.name, "peer", peer)
	logger.Info("Testing a new node")
	found, err := g.Test(ctx, c.name, peer)

	g.mu.Lock()
	defer g.mu.Unlock()
	defer g.nudge()
	g.running, c.stop = g.running-1, nil
	delete(g.engaged, c.name)
	delete(g.engaged, peer)
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		g.record(c, notRun(err))
		return
	}
	result := outcomeOf(*found, c.name, peer, c.expected)
	if result.peerFault != "" {
		logger.Info("The peer has failed, so others are taken for a while", "fault", result.peerFault)
		g.shunned[peer] = time.Now().Add(shunFor)
	}
	c.needsPeer = c.needsPeer || result.peerFault == "" && failedAgainstPeer(result.Holdup)
	g.record(c, result)
}

// record keeps an outcome, and sets the time of the next test.
func (g *Gate) record(c *candidate, result outcome) {
	c.outcome, c.due = result, time.Now().Add(min(firstRetry<<min(c.failures, 10), lastRetry))
	c.failures++
	g.cluster.Changed(c.name)

	wasFleetWide := len(g.failedOutright) >= fleetSize
	if result.outright && !wasFleetWide {
		g.failedOutright[c.name] = true
	} else if result.carried {
		clear(g.failedOutright)
	}
	if wasFleetWide != (len(g.failedOutright) >= fleetSize) {
		for name, other := range g.nodes {
			// If traffic passes again, whatever stopped all of it may have been mended.
			if other.outright && wasFleetWide {
				other.due = time.Time{}
			}
			g.cluster.Changed(name)
		}
	}
}
