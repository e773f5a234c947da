package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/fabricwire/fabricwire/internal/readiness"
	"github.com/fabricwire/fabricwire/internal/text"
)

// budgetRecheck is how often a failing node asks again for room under the cap.
const budgetRecheck = 5 * time.Second

// retaint closes an open node that has failed for long enough, if the cap allows.
func (w *writer) retaint(ctx context.Context, verdict readiness.Verdict, now time.Time) error {
	// Kubernetes taints a node that is down, and a mistyped label is no loss.
	lost := w.RetaintAfter > 0 && !verdict.Ready && !w.node.Tainted() &&
		verdict.Reason != readiness.NodeNotReady && verdict.Reason != readiness.InvalidExpectation
	left := w.RetaintAfter - w.failing.read(lost, now)
	if !lost {
		w.heldBack = false
		w.release()
		return nil
	}
	if left > 0 {
		w.queue.AddAfter(w.node.Name, left)
		return nil
	}

	w.mu.Lock()
	limit, allowed := w.budget.reserve(w.node.Name)
	w.mu.Unlock()
	if !allowed {
		if !w.heldBack {
			w.announce(ctx, corev1.EventTypeWarning, "FabricTaintCapped",
				fmt.Sprintf("Left open, since at most %s may be tainted again at one time: %s", text.Count(limit, "node"), verdict.Message()))
		}
		w.heldBack = true
		w.queue.AddAfter(w.node.Name, budgetRecheck)
		return nil
	}

	// A watch can fall behind without failing, so ask the server before acting.
	facts := w.facts(w.node)
	facts.Slices = nil
	_, err := w.sources.Slices(w.node.Name).Each(ctx, func(s *resourceapi.ResourceSlice) {
		facts.Slices = append(facts.Slices, readiness.SliceOf(s))
	})
	if err != nil || readiness.Judge(facts, now).Ready {
		w.failing = stopwatch{}
		w.release()
		w.queue.AddAfter(w.node.Name, budgetRecheck)
		return err
	}

	taint := corev1.Taint{Key: readiness.TaintKey, Value: readiness.LostValue, Effect: corev1.TaintEffectNoSchedule}
	if err := w.setTaints(ctx, append(slices.Clone(w.node.Taints), taint)); err != nil {
		// After any other error the write may have happened all the same.
		if apierrors.IsConflict(err) || apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
			w.release()
		}
		return err
	}
	w.announce(ctx, corev1.EventTypeWarning, "FabricTaintAdded",
		fmt.Sprintf("Added the taint %s after %s: %s", taint.ToString(), w.RetaintAfter, verdict.Message()))
	return nil
}

// release gives back the node's place under the cap, unless it has the taint.
func (w *writer) release() {
	if !w.node.Retainted() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.budget.taken, w.node.Name)
	}
}

// budget is the cap on nodes that are tainted again. It counts the taints that
// the cluster has, so it holds across restarts and changes of leader.
type budget struct {
	max   intstr.IntOrString
	gated int
	// taken are the nodes that have the taint or are about to get it.
	taken map[string]bool
}

func newBudget(limit intstr.IntOrString) budget { return budget{max: limit, taken: map[string]bool{}} }

func (b *budget) observe(before, after *readiness.Node) {
	if before != nil && before.Gated() {
		b.gated--
	}
	if after != nil && after.Gated() {
		b.gated++
	}
	switch {
	case after == nil:
		delete(b.taken, before.Name)
	case after.Retainted():
		b.taken[after.Name] = true
	case !after.Gated(), before != nil && before.Retainted():
		delete(b.taken, after.Name)
	}
}

// reserve takes a place for the node if one is free. A percentage rounds up.
func (b *budget) reserve(node string) (limit int, allowed bool) {
	limit, _ = intstr.GetScaledValueFromIntOrPercent(&b.max, b.gated, true) // checked by ParseMax
	if len(b.taken) < limit {
		b.taken[node] = true
	}
	return limit, b.taken[node]
}

// ParseMax reads Options.RetaintMax.
func ParseMax(s string) (intstr.IntOrString, error) {
	value := intstr.Parse(s)
	n, err := intstr.GetScaledValueFromIntOrPercent(&value, 100, true)
	if err != nil || n < 1 || value.Type == intstr.String && n > 100 {
		return value, fmt.Errorf("%q is neither a number of nodes from 1 nor a percentage from 1%% to 100%%", s)
	}
	return value, nil
}
