package controller

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
)

// writer changes one Node. Each write holds only if the Node is as it was judged.
type writer struct {
	*controller
	*memory
	node readiness.NodeSummary
}

func (w *writer) setCondition(ctx context.Context, verdict readiness.Verdict, now time.Time) error {
	old := w.node.Condition
	condition := corev1.NodeCondition{
		Type: api.FabricReady, Status: corev1.ConditionFalse,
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
	case verdict.Reason == readiness.Verifying:
		// Every new node goes through this.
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
	return w.patch(ctx, "status", "conditions", []map[string]string{{"type": string(api.FabricReady), "$patch": "delete"}})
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
	if w.access.note("update the "+field+" of Nodes", err) != nil {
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
