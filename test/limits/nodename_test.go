package limits

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/fabricwire/fabricwire/test/lab"
)

// boundTo creates a pod with a limit that no scheduler sees.
func (c cluster) boundTo(t *testing.T, n *lab.Node, namespace string, count int64) *corev1.Pod {
	t.Helper()
	pod := lab.LimitPod(namespace, "bound", count)
	pod.Spec.NodeName = n.Name
	c.Create(t, pod)
	return pod
}

func (c cluster) nodeNameIsServed(t *testing.T, n *lab.Node) {
	c.Cards(t, c.boundTo(t, n, c.Namespace(t), 4), 4)
}

func (c cluster) nodeNameFailsBesideClaim(t *testing.T, n *lab.Node) {
	ns := c.Namespace(t)
	c.Cards(t, c.claimOn(t, n, ns, "claim", 1), 1)
	n.WaitForOffer(t, servingClaims)
	c.failsLoudly(t, c.boundTo(t, n, ns, 4))
}

func (c cluster) nodeNameFailsWithoutCards(t *testing.T, n *lab.Node) {
	// The kubelet ignores a resource that its node does not have at all.
	c.WaitFor(t, "the resource to be registered", func() error {
		if _, ok := n.Object(t).Status.Allocatable[lab.EFAResource]; !ok {
			return errors.New("the node does not list it")
		}
		return nil
	})
	c.failsLoudly(t, c.boundTo(t, n, c.Namespace(t), 1))
}

// failsLoudly checks that the kubelet refuses a pod before it runs, and names the resource in its status and an Event.
func (c cluster) failsLoudly(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	pod = c.WaitForPod(t, pod, "to start or fail", func(pod *corev1.Pod) bool { return pod.Status.Phase != corev1.PodPending })
	status := pod.Status
	if status.Phase != corev1.PodFailed || !strings.Contains(status.Message, string(lab.EFAResource)) {
		t.Fatalf("the pod is %s: %s: %s", status.Phase, status.Reason, status.Message)
	}
	if id := lab.ContainerStatus(pod, "main").ContainerID; id != "" {
		t.Errorf("the pod had the container %s", id)
	}
	t.Log(c.WaitForEvent(t, pod.Namespace, pod.Name, status.Reason, string(lab.EFAResource)))
}
