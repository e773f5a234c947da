// Package gate keeps a new node closed until real traffic has passed through its cards.
//
// Each node has a test of its own, with one open node as its peer. New nodes that were tested
// against each other would pass even if a security group cut them all off from the rest.
//
// A Gate lives for one term as leader and stores nothing. The taint says which nodes are still
// due, so the next leader simply tests them again.
package gate

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/verify/report"
)

const (
	// A node that has not passed is tested again after firstRetry, and then after twice as long each time, up to lastRetry.
	firstRetry = 30 * time.Second
	lastRetry  = 30 * time.Minute
	// fleetSize is how many nodes must fail outright, with none passing in between, before the fault is not taken for theirs.
	fleetSize = 3
)

// Options configure a Gate.
type Options struct {
	// Test sends traffic between the cards of two nodes, or among those of one if peer is empty.
	Test func(ctx context.Context, node, peer string) (*report.Report, error)
	// Namespace is where Test makes its pods and claims.
	Namespace string
	// Parallel is how many nodes are tested at one time.
	Parallel int
}

// Cluster is the controller's view.
type Cluster struct {
	readiness.Sources
	// Facts returns those of every node.
	Facts func() []readiness.Facts
	// Changed has a node judged again.
	Changed func(node string)
}

// Gate decides when each new node is tested, and remembers the result.
type Gate struct {
	Options
	cluster Cluster
	wake    chan struct{}

	mu    sync.Mutex
	nodes map[string]*candidate
	// running counts the tests in flight, which include those that are cleaning up after their node has gone.
	running int
	// engaged are the nodes that take part in one.
	engaged map[string]bool
	// shunned are the peers that failed a test themselves, with when they may serve again.
	shunned map[string]time.Time
	// failedOutright are the nodes of which no card has passed, since any node's last did.
	failedOutright map[string]bool
}

// candidate is a new node with one set of cards. If those change, another candidate takes its place.
type candidate struct {
	name string
	identity
	arrived, due time.Time
	failures     int
	// tried are the peers that it has had.
	tried map[string]bool
	// needsPeer is true once it has failed against a peer. A node that is cut off may still pass against itself.
	needsPeer bool
	// stop ends its test, and is nil if none runs.
	stop context.CancelFunc
	// progress stands in the condition until there is an outcome.
	progress string
	outcome
}

// identity is what a result holds for.
type identity struct {
	uid               types.UID
	kind              kind
	healthy, expected int
	cordons           string
}

// New returns a Gate, which tests nothing until it is Run.
func New(options Options, cluster Cluster) *Gate {
	return &Gate{
		Options: options, cluster: cluster, wake: make(chan struct{}, 1),
		nodes: map[string]*candidate{}, engaged: map[string]bool{}, shunned: map[string]time.Time{}, failedOutright: map[string]bool{},
	}
}

// Judge adds the test to the verdict on a node's devices, and has the node tested if it is due. It never waits.
func (g *Gate) Judge(node readiness.NodeSummary, v readiness.Verdict) readiness.Verdict {
	switch {
	case !node.IsNew():
		g.Forget(node.Name)
		v.Verified = node.Verified()
		return v
	case v.Passing:
		return v
	case !v.Ready, v.Expected == 0:
		g.Forget(node.Name)
		return v
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	c := g.candidateFor(node, v)
	switch {
	case c.verified != "":
		v.Verified = c.verified
		return v
	case c.Reason == "":
		return v.HeldUp(readiness.Holdup{Reason: readiness.Verifying, Cause: c.progress})
	case c.outright && len(g.failedOutright) >= fleetSize && c.Reason != readiness.VerifyFabricFailed:
		return v.HeldUp(fleetWide(c.Holdup))
	}
	return v.HeldUp(c.Holdup)
}

func (g *Gate) candidateFor(node readiness.NodeSummary, v readiness.Verdict) *candidate {
	id := identity{node.UID, kindOf(node, v), v.Healthy, v.Expected, fmt.Sprint(node.Cordons.Names())}
	earlier := g.nodes[node.Name]
	if earlier != nil && earlier.identity == id {
		return earlier
	}
	g.drop(node.Name)
	c := &candidate{name: node.Name, identity: id, arrived: time.Now(), tried: map[string]bool{}, progress: "it waits for its test with real traffic"}
	// What the last leader found stays in the condition until there is something newer.
	if holdup, found := node.Holdup(); found && earlier == nil && holdup.Reason != readiness.Verifying {
		c.Holdup, c.failures, c.needsPeer = holdup, 1, failedAgainstPeer(holdup)
	}
	// A cordon takes a bad card away, but does not mend a node of which none passed.
	if earlier != nil && earlier.uid == id.uid && !earlier.carried {
		c.needsPeer = earlier.needsPeer
	}
	g.nodes[node.Name] = c
	g.nudge()
	return c
}

// Forget ends the test of a node that has gone, or no longer needs one.
func (g *Gate) Forget(node string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.drop(node)
}

func (g *Gate) drop(node string) {
	if c := g.nodes[node]; c != nil && c.stop != nil {
		c.stop()
	}
	delete(g.nodes, node)
}

func (g *Gate) nudge() {
	select {
	case g.wake <- struct{}{}:
	default:
	}
}
