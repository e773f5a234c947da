package status

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
)

// findFaults names the failed devices of a pod that has its node and has not ended.
func (q *podQuestion) findFaults(ctx context.Context) error {
	if phase := q.pod.Status.Phase; q.pod.Spec.NodeName == "" || phase != corev1.PodRunning && phase != corev1.PodPending {
		return nil
	}
	reported, known := q.kubeletFaults()
	// The kubelet's word stands if the user may not read the claims.
	q.result.Faults = reported
	var faults []string
	holds := false
	for _, podClaim := range q.pod.Spec.ResourceClaims {
		claim, _, err := q.claimOf(ctx, podClaim)
		if err != nil {
			return err
		}
		if claim != nil {
			holds = holds || hasDeviceOf(claim, q.Driver.Name)
			known = known || len(claim.Status.Devices) > 0
			faults = append(faults, claimFaults(claim, q.Driver.Name)...)
		}
	}
	q.mayHoldClaims = holds
	if len(faults) > 0 {
		q.result.Faults = faults
	}
	if known || q.result.Waiting {
		return nil
	}
	return q.quoteLastWarning(ctx)
}

func hasDeviceOf(claim *resourceapi.ResourceClaim, driver string) bool {
	ours := func(result resourceapi.DeviceRequestAllocationResult) bool { return result.Driver == driver }
	return claim.Status.Allocation != nil && slices.ContainsFunc(claim.Status.Allocation.Devices.Results, ours)
}

func claimFaults(claim *resourceapi.ResourceClaim, driver string) []string {
	var faults []string
	for _, d := range claim.Status.Devices {
		ready := meta.FindStatusCondition(d.Conditions, "Ready")
		if d.Driver != driver || ready == nil || ready.Status != metav1.ConditionFalse {
			continue
		}
		faults = append(faults, d.Device+" of claim "+claim.Name+" is not ready: "+cmp.Or(ready.Message, ready.Reason))
	}
	return slices.Compact(faults)
}

// kubeletFaults covers limits too, where the kubelet has ResourceHealthStatus. It reports whether that is so.
func (q *podQuestion) kubeletFaults() (faults []string, known bool) {
	for _, container := range slices.Concat(q.pod.Status.InitContainerStatuses, q.pod.Status.ContainerStatuses) {
		for _, resource := range container.AllocatedResourcesStatus {
			for _, d := range resource.Resources {
				// A claim's device goes by its CDI name, or else by driver, pool and name.
				pool, served := q.inv.resources[string(resource.Name)]
				if (!served || isNeuron(pool)) && !strings.HasPrefix(string(d.ResourceID), q.Driver.Name+"/") {
					continue
				}
				if known = true; d.Health == corev1.ResourceHealthStatusUnhealthy {
					id, _ := api.ParseID(string(d.ResourceID))
					if api.IsUnit(id) {
						id = "a card of pool " + pool.Name
					}
					faults = append(faults, id+" is unhealthy: "+cmp.Or(ptr.Deref(d.Message, ""), "`fabricwire status` gives its node's cause"))
				}
			}
		}
	}
	slices.Sort(faults)
	return slices.Compact(faults), known
}

// quoteLastWarning is for a pod whose devices have no status. An Event does not show that its cause still lasts.
func (q *podQuestion) quoteLastWarning(ctx context.Context) error {
	var last *corev1.Event
	events := readiness.Select[*corev1.Event]("the pod's Events", q.Client.CoreV1().Events(q.pod.Namespace), "",
		"type=Warning,involvedObject.uid="+string(q.pod.UID))
	_, err := events.Each(ctx, func(event *corev1.Event) {
		if event.Source.Component == "fabricwire" && (last == nil || !event.LastTimestamp.Before(&last.LastTimestamp)) {
			last = event
		}
	})
	if last != nil {
		q.result.Cause = "fabricwire's last warning to it was " + last.Reason + ": " + last.Message
	}
	return err
}
