package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// budgetRecheck is how often a failing node asks again for room under the cap.
const budgetRecheck = 5 * time.Second

// retaint closes an open node that has failed for long enough, if the cap allows.
func (w *writer) retaint(ctx context.Context, verdict readiness.Verdict, now time.Time) error {
	// Kubernetes taints a node that is down, and a mistyped label, a cordon or an administrator's rule is no loss.
	lost := w.RetaintAfter > 0 && !verdict.Ready && !w.node.Tainted() &&
		verdict.Reason != readiness.NodeNotReady && verdict.Reason != readiness.InvalidExpectation &&
		!verdict.Deliberate()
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
	if fresh := readiness.Judge(facts, now); err != nil || fresh.Ready || fresh.Deliberate() {
		w.failing = stopwatch{}
		w.release()
		w.queue.AddAfter(w.node.Name, budgetRecheck)
		return err
	}

	taint := corev1.Taint{Key: api.GateTaint, Value: api.GateLost, Effect: corev1.TaintEffectNoSchedule}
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
