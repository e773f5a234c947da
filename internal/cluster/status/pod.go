package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
)

// Pod says why a pod waits, or how the cards of a running one do.
type Pod struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Phase     string `json:"phase"`
	Node      string `json:"node,omitempty"`
	Waiting   bool   `json:"waiting"`
	// Refused is true for a pod that the kubelet failed at admission.
	Refused bool   `json:"refused,omitempty"`
	Cause   string `json:"cause,omitempty"`
	// Faults say which of the devices that it holds have failed.
	Faults []string `json:"faults,omitempty"`
	// Cards are those that a running pod holds, and Traffic sums up in words whether they moved data.
	Cards   []Card `json:"cards,omitempty"`
	Traffic string `json:"traffic,omitempty"`
	// Obstacles say what stands in the way on each node.
	Obstacles []Obstacle `json:"obstacles,omitempty"`
	// Scheduler is the scheduler's own last word.
	Scheduler string `json:"scheduler,omitempty"`
}

// podQuestion collects what it takes to explain one pod.
type podQuestion struct {
	readiness.Sources
	inv    *inventory
	pod    *corev1.Pod
	result Pod
	// mayHoldClaims is false once it is known that none of the pod's claims has a device of the driver.
	mayHoldClaims bool
	// placement is nil if the cause is known without a look at the nodes.
	placement *placement
}

func askAbout(ctx context.Context, inv *inventory, name types.NamespacedName) (*podQuestion, error) {
	pod, err := inv.sources.Client.CoreV1().Pods(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("get pod %s: %w", name, err)
	}
	q := &podQuestion{Sources: inv.sources, inv: inv, pod: pod, mayHoldClaims: len(pod.Spec.ResourceClaims) > 0, result: Pod{
		Namespace: pod.Namespace, Name: pod.Name, Phase: string(pod.Status.Phase), Node: pod.Spec.NodeName,
		Waiting: pod.Status.Phase == corev1.PodPending, Refused: failedAtAdmission(pod),
	}}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			q.result.Scheduler = c.Message
		}
	}
	switch {
	case q.result.Refused:
		q.result.Cause = q.whyRefused()
	case !q.result.Waiting:
	case pod.Spec.NodeName != "":
		q.result.Cause, err = q.whyNotStarted(ctx)
	case len(pod.Spec.SchedulingGates) > 0:
		q.result.Cause = "it has the scheduling gate " + pod.Spec.SchedulingGates[0].Name + ", which a queue or an operator must remove"
	default:
		q.result.Cause, err = q.readDemands(ctx)
	}
	if err == nil {
		err = inv.optional(q.findFaults(ctx))
	}
	return q, err
}

// The kubelet's reasons for a pod whose devices it cannot give.
const (
	allocationFailed = "UnexpectedAdmissionError"
	outOfPrefix      = "OutOf"
	prepareFailed    = "FailedPrepareDynamicResources"
)

func failedAtAdmission(pod *corev1.Pod) bool {
	reason := pod.Status.Reason
	return pod.Status.Phase == corev1.PodFailed && (reason == allocationFailed || strings.HasPrefix(reason, outOfPrefix))
}

// whyRefused quotes the kubelet. If it names one of the driver's resources, the pod is tried on its node once more.
func (q *podQuestion) whyRefused() string {
	status := q.pod.Status
	p := newPlacement(q.pod, q.inv)
	p.wantResources()
	if slices.ContainsFunc(p.resources, func(r resourceDemand) bool {
		return status.Reason == allocationFailed || status.Reason == outOfPrefix+r.name
	}) {
		q.placement = p
	}
	next := "It will not be tried again, so create it anew"
	if owner := metav1.GetControllerOf(q.pod); owner != nil {
		next = "It will not be tried again, and replacing it is up to " + owner.Kind + " " + owner.Name
	}
	return fmt.Sprintf("the kubelet refused it at admission with %s: %s. %s", status.Reason, strings.TrimSuffix(status.Message, "."), next)
}

// whyNotStarted quotes the kubelet, which tells of a refused claim only in an Event.
func (q *podQuestion) whyNotStarted(ctx context.Context) (string, error) {
	for _, c := range slices.Concat(q.pod.Status.InitContainerStatuses, q.pod.Status.ContainerStatuses) {
		if w := c.State.Waiting; w != nil && w.Message != "" {
			return fmt.Sprintf("container %s waits with %s: %s", c.Name, w.Reason, w.Message), nil
		}
	}
	var last *corev1.Event
	events := readiness.Select[*corev1.Event]("the pod's Events", q.Client.CoreV1().Events(q.pod.Namespace), "",
		"type=Warning,reason!=FailedScheduling,involvedObject.uid="+string(q.pod.UID))
	_, err := events.Each(ctx, func(event *corev1.Event) {
		if last == nil || !event.LastTimestamp.Before(&last.LastTimestamp) {
			last = event
		}
	})
	if last == nil {
		return "it has its node, and the kubelet has reported no failure", err
	}
	if last.Reason == prepareFailed {
		q.placement = newPlacement(q.pod, q.inv)
	}
	return last.Reason + ": " + last.Message, err
}

// readDemands sets up the placement, or else returns the cause.
func (q *podQuestion) readDemands(ctx context.Context) (cause string, err error) {
	p := newPlacement(q.pod, q.inv)
	for _, podClaim := range q.pod.Spec.ResourceClaims {
		claim, cause, err := q.claimOf(ctx, podClaim)
		switch {
		case cause != "" || err != nil:
			return cause, err
		case claim == nil:
		case claim.Status.Allocation != nil:
			p.pin(claim)
		default:
			d, hopeless := demandOf(claim, q.inv.classes, q.Driver.Name)
			if hopeless != "" {
				return hopeless, nil
			}
			p.want(d)
		}
	}
	p.wantResources()
	if len(p.wants) == 0 && q.inv.classes == nil {
		return "it asks for no device of " + q.Driver.Name + " under the usual names", nil
	} else if len(p.wants) == 0 {
		return "it asks for no device of " + q.Driver.Name, nil
	}
	q.placement = p
	return "", nil
}

// claimOf returns a claim of the pod, or why there is none. It returns neither
// for a claim that the pod turned out not to need.
func (q *podQuestion) claimOf(ctx context.Context, podClaim corev1.PodResourceClaim) (*resourceapi.ResourceClaim, string, error) {
	client, namespace := q.Client.ResourceV1(), q.pod.Namespace
	name, _, err := resourceclaim.Name(q.pod, &podClaim)
	if template := podClaim.ResourceClaimTemplateName; err != nil && template != nil {
		_, err := client.ResourceClaimTemplates(namespace).Get(ctx, *template, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil, fmt.Sprintf("the ResourceClaimTemplate %s does not exist in namespace %s", *template, namespace), nil
		}
		return nil, "no claim has been made from the template " + *template + " yet; the pod's Events say if a quota or policy refuses it", err
	}
	if name == nil {
		return nil, "", err
	}
	claim, err := client.ResourceClaims(namespace).Get(ctx, *name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, fmt.Sprintf("the ResourceClaim %s does not exist in namespace %s", *name, namespace), nil
	case err != nil:
		return nil, "", fmt.Errorf("get ResourceClaim %s/%s: %w", namespace, *name, err)
	case claim.DeletionTimestamp != nil:
		return nil, "the ResourceClaim " + *name + " is being deleted", nil
	}
	return claim, "", nil
}

func (q *podQuestion) answer() *Pod {
	p := q.placement
	if p == nil {
		return &q.result
	}
	if q.pod.Spec.NodeName == "" {
		q.result.Cause = strings.Join(p.wants, "; ")
		if len(p.obstacles) == 0 {
			q.result.Cause += "; the cluster has no nodes"
		}
	}
	slices.SortStableFunc(p.obstacles, func(a, b Obstacle) int { return cmp.Compare(a.distance, b.distance) })
	q.result.Obstacles = p.obstacles
	return &q.result
}
