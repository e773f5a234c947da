package controller

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/node/report"
)

// reportRecheck is how soon the expiry of a node's report is noticed.
const reportRecheck = time.Minute

// memory is what the controller remembers of a node. Only the worker that has
// the node touches it.
type memory struct {
	uid types.UID
	// overwritten are versions of the Node that the controller's own writes have
	// replaced, and that the informer may still show.
	overwritten []string
	passing     stopwatch
	failing     stopwatch
	// unannounced is true while no Event has told of the condition.
	unannounced bool
	// heldBack is true once an Event has said that the cap keeps the node open.
	heldBack bool
}

// stopwatch times how long something has held without a break.
type stopwatch struct{ since time.Time }

func (s *stopwatch) read(holds bool, now time.Time) time.Duration {
	if !holds {
		s.since = time.Time{}
		return 0
	}
	if s.since.IsZero() {
		s.since = now
	}
	return now.Sub(s.since)
}

// recall returns a gated node with its memory, and nil for any other.
func (c *controller) recall(name string) (node readiness.NodeSummary, m *memory, unlabelled bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	found := c.nodes.get(name)
	if len(found) == 0 || !found[0].Gated() {
		delete(c.memories, name)
		return node, nil, false
	}
	node = found[0]
	if m = c.memories[name]; m == nil || m.uid != node.UID {
		m = &memory{uid: node.UID}
		c.memories[name] = m
	}
	return node, m, c.unlabelled[name]
}

func (c *controller) reconcile(ctx context.Context, name string) error {
	node, m, unlabelled := c.recall(name)
	if m == nil && c.gate != nil {
		c.gate.Forget(name)
	}
	if m == nil || slices.Contains(m.overwritten, node.ResourceVersion) {
		return nil
	}
	m.overwritten = nil
	w := &writer{c, m, node}
	if unlabelled {
		return w.dropCondition(ctx)
	}

	now := time.Now()
	facts := c.facts(node)
	verdict := readiness.Judge(facts, now)
	if c.gate != nil {
		verdict = c.gate.Judge(node, verdict)
	}
	if slices.ContainsFunc(facts.Reports, func(r report.Report) bool { return r.Live(now) }) {
		c.queue.AddAfter(name, reportRecheck)
	}
	left := c.Grace + verdict.Lag - m.passing.read(verdict.Passing, now)
	if verdict.Passing && left > 0 {
		c.queue.AddAfter(name, left)
		if node.Condition.Type != "" {
			return nil
		}
		// Every new node starts like this, so it is no cause for an Event yet.
		m.unannounced = true
		return w.setCondition(ctx, verdict, now)
	}
	if err := w.setCondition(ctx, verdict, now); err != nil {
		return err
	}
	w.announceChange(ctx, node.Condition, verdict)
	if verdict.Ready && w.node.Tainted() {
		if err := w.setTaints(ctx, slices.DeleteFunc(slices.Clone(w.node.Taints), readiness.IsGate)); err != nil {
			return err
		}
		w.announce(ctx, corev1.EventTypeNormal, "FabricTaintRemoved", "Removed the taint "+api.GateTaint+": "+verdict.Count())
	}
	return w.retaint(ctx, verdict, now)
}
