package controller

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/internal/readiness"
	"github.com/fabricwire/fabricwire/internal/report"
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
func (c *controller) recall(name string) (node readiness.Node, m *memory, unlabelled bool) {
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
	if slices.ContainsFunc(facts.Reports, func(r report.Report) bool { return r.Live(now) }) {
		c.queue.AddAfter(name, reportRecheck)
	}
	if left := c.Grace - m.passing.read(verdict.Passing, now); verdict.Passing && left > 0 {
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
		w.announce(ctx, corev1.EventTypeNormal, "FabricTaintRemoved", "Removed the taint "+readiness.TaintKey+": "+verdict.Count())
	}
	return w.retaint(ctx, verdict, now)
}

// writer changes one Node. Each write holds only if the Node is as it was judged.
type writer struct {
	*controller
	*memory
	node readiness.Node
}

func (w *writer) setCondition(ctx context.Context, verdict readiness.Verdict, now time.Time) error {
	old := w.node.Condition
	condition := corev1.NodeCondition{
		Type: readiness.ConditionType, Status: corev1.ConditionFalse,
		Reason: verdict.Reason, Message: verdict.Message(),
		LastHeartbeatTime: metav1.NewTime(now), LastTransitionTime: metav1.NewTime(now),
	}
	if verdict.Ready {
		condition.Status = corev1.ConditionTrue
	}
	if condition.Status == old.Status {
		if condition.Reason == old.Reason && condition.Message == old.Message {
			return nil
		}
		condition.LastTransitionTime = old.LastTransitionTime
	}
	return w.patch(ctx, "status", "conditions", []corev1.NodeCondition{condition})
}

func (w *writer) announceChange(ctx context.Context, old corev1.NodeCondition, verdict readiness.Verdict) {
	switch {
	case verdict.Ready && old.Status == corev1.ConditionFalse:
		// The node's report of the fault can lag its repair by a moment.
		w.announce(ctx, corev1.EventTypeNormal, "FabricReady", verdict.Count())
	case verdict.Ready && verdict.Cause != "" && verdict.Message() != old.Message:
		w.announce(ctx, corev1.EventTypeWarning, "FabricDegraded", verdict.Message())
	case !verdict.Ready && (verdict.Reason != old.Reason || w.unannounced):
		w.announce(ctx, corev1.EventTypeWarning, "FabricNotReady", verdict.Reason+": "+verdict.Message())
	}
	w.unannounced = false
}

func (w *writer) dropCondition(ctx context.Context) error {
	return w.patch(ctx, "status", "conditions", []map[string]string{{"type": string(readiness.ConditionType), "$patch": "delete"}})
}

func (w *writer) setTaints(ctx context.Context, taints []corev1.Taint) error {
	return w.patch(ctx, "spec", "taints", taints)
}

// patch merges conditions by their type, but replaces taints whole.
func (w *writer) patch(ctx context.Context, section, field string, value any) error {
	patch, err := json.Marshal(map[string]map[string]any{
		"metadata": {"resourceVersion": w.node.ResourceVersion},
		section:    {field: value},
	})
	if err != nil {
		return err
	}
	var subresources []string
	if section == "status" {
		subresources = []string{"status"}
	}
	node, err := w.sources.Client.CoreV1().Nodes().Patch(ctx, w.node.Name, types.StrategicMergePatchType, patch,
		metav1.PatchOptions{FieldManager: component}, subresources...)
	if err != nil {
		return fmt.Errorf("update the %s of node %s: %w", field, w.node.Name, err)
	}
	if node.ResourceVersion != w.node.ResourceVersion {
		w.overwritten = append(w.overwritten, w.node.ResourceVersion)
	}
	w.node = w.sources.Driver.NodeOf(node)
	return nil
}

func (w *writer) announce(ctx context.Context, eventType, reason, message string) {
	klog.FromContext(ctx).Info(reason, "node", w.node.Name, "message", message)
	w.recorder.Event(&corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: w.node.Name, UID: w.node.UID}, eventType, reason, message)
}
