package limits

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// turns takes a node from claims to limits and back, with nothing but pods that come and go.
func (c cluster) turns(t *testing.T, n *lab.Node) {
	ns := c.Namespace(t)
	n.WaitUntilHealthy(t, cards)
	driver := n.WaitForDriver(t)
	c.staysHealthy(t, n, driver)
	n.WaitForOffer(t, idle)
	c.waitForHeld(t, driver, 0)

	first := c.claimOn(t, n, ns, "first-claim", 2)
	c.Cards(t, first, 2)
	n.WaitForOffer(t, servingClaims)
	if capacity := n.Object(t).Status.Capacity[lab.EFAResource]; capacity.Value() != cards {
		t.Errorf("the capacity is %s while a claim runs", &capacity)
	}
	c.waitForHeld(t, driver, 2)
	limit := c.limitOn(t, n, ns, "limit", 4)
	c.waitsBecause(t, limit, n, "serves claims")

	c.DeletePods(t, first)
	c.Cards(t, limit, 4)
	n.WaitForOffer(t, servingLimits)
	c.checkKeptFromClaims(t, n)
	c.waitForHeld(t, driver, 4)
	second := c.claimOn(t, n, ns, "second-claim", 8)
	c.waitsBecause(t, second, n, "serves limits")

	c.DeletePods(t, limit)
	c.Cards(t, second, 8)
	n.WaitForOffer(t, servingClaims)
	c.waitForHeld(t, driver, 8)
}

// checkKeptFromClaims expects a taint on every card, or no card at all where the cluster has no device taints.
func (c cluster) checkKeptFromClaims(t *testing.T, n *lab.Node) {
	t.Helper()
	want := cards
	if c.Options.Kubernetes == "1.34" {
		want = 0
	}
	devices := n.Devices(t)
	otherwise := func(d resourcev1.Device) bool { return len(d.Taints) != 1 || d.Taints[0].Key != api.OtherAPITaint }
	if len(devices) != want || slices.ContainsFunc(devices, otherwise) {
		t.Errorf("the slices have %v, want %d devices with just the taint %s", devices, want, api.OtherAPITaint)
	}
}

// waitsBecause checks that the scheduler refuses a pod, and that status gives the cause for that node.
func (c cluster) waitsBecause(t *testing.T, pod *corev1.Pod, n *lab.Node, cause string) {
	t.Helper()
	c.WaitUnschedulable(t, pod)
	status, err := c.Status(t, "--pod", pod.Name, "--namespace", pod.Namespace)
	testkit.Must(t, err)
	if !slices.ContainsFunc(status.Pod.Obstacles, func(o lab.Obstacle) bool {
		return slices.Contains(o.Nodes, n.Name) && strings.Contains(o.Cause, cause)
	}) {
		t.Errorf("status explains %s with %+v, want %q for %s", pod.Name, status.Pod.Obstacles, cause, n.Name)
	}
}
