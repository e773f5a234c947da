package limits

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// placement leaves 31 cards free on one node, 24 on another, and takes the plugin of a third down.
func (c cluster) placement(t *testing.T, free31, free24, restarting, free *lab.Node) {
	ns := c.Namespace(t)
	resume := c.holdPluginDown(t, restarting)
	one, eight := c.limitOn(t, free31, ns, "one", 1), c.limitOn(t, free24, ns, "eight", 8)
	c.Cards(t, one, 1)
	c.Cards(t, eight, 8)

	landsOn := func(pod *corev1.Pod, n *lab.Node) {
		t.Helper()
		c.Cards(t, pod, cards)
		if got := c.WaitForPhase(t, pod, corev1.PodRunning).Spec.NodeName; got != n.Name {
			t.Fatalf("%s runs on %s, want %s", pod.Name, got, n.Name)
		}
	}
	whole := lab.LimitPod(ns, "whole", cards)
	c.Create(t, whole)
	landsOn(whole, free)
	if events := c.Events(t, ns, whole.Name); strings.Contains(events, "FailedScheduling") {
		t.Errorf("the scheduler did not place the pod at its first try:\n%s", events)
	}

	// Now the one card is dead rather than held.
	p5, err := simulate.Lookup(machine)
	testkit.Must(t, err)
	dead := p5.NICs[cards-1]
	testkit.Must(t, simulate.Remove(free31.HardwareRoot(), dead))
	free31.WaitForOffer(t, lab.Offer{Limits: cards - 1})
	c.DeletePods(t, one)

	next := lab.LimitPod(ns, "next", cards)
	c.Create(t, next)
	if reason := c.WaitUnschedulable(t, next); !strings.Contains(reason, "5 Insufficient "+string(lab.EFAResource)) {
		t.Errorf("the scheduler does not simply count on each of the 5 nodes: %s", reason)
	}
	resume()
	landsOn(next, restarting)
	testkit.Must(t, simulate.Add(free31.HardwareRoot(), dead))
}

// holdPluginDown kills a node's plugin, and waits until the kubelet has reported that. The restart takes until
// resume is called, because the node lacks the image.
func (c cluster) holdPluginDown(t *testing.T, n *lab.Node) (resume func()) {
	t.Helper()
	pod := n.WaitForDriver(t)
	n.Command(t, "ctr", "--namespace=k8s.io", "images", "remove", lab.DriverImage)
	resume = sync.OnceFunc(func() { n.LoadImage(t, c.Kit.Driver()) })
	t.Cleanup(resume)
	c.KillContainer(t, pod, lab.DriverContainer)
	c.WaitFor(t, "the kubelet to report that the plugin is gone", func() error {
		if allocatable := n.Object(t).Status.Allocatable[lab.EFAResource]; !allocatable.IsZero() {
			return fmt.Errorf("%s are allocatable", &allocatable)
		}
		return nil
	})
	return resume
}

func (c cluster) preemption(t *testing.T, n *lab.Node) {
	ns := c.Namespace(t)
	holder := c.limitOn(t, n, ns, "holder", 8)
	c.Cards(t, holder, 8)

	urgent := n.Select(lab.LimitPod(ns, "urgent", cards))
	urgent.Spec.PriorityClassName = ns
	c.Create(t, &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: ns}, Value: 1000})
	// The admission plugin reads classes from a cache.
	c.WaitFor(t, "the priority class to be known", func() error { return c.TryCreate(t, urgent) })
	c.WaitForEvent(t, ns, holder.Name, "Preempted", string(urgent.UID))
	c.Cards(t, urgent, cards)
	// The scheduler counts a pod as gone once it has ended, which is before its object is deleted.
	left, err := c.Client.CoreV1().Pods(ns).Get(t.Context(), holder.Name, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) && left.Status.Phase != corev1.PodSucceeded && left.Status.Phase != corev1.PodFailed {
		t.Errorf("the holder is %s, though another pod has its cards: %v", left.Status.Phase, err)
	}
}
