package limits

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// anyCard returns one of the machine's EFAs, and its name.
func anyCard(t *testing.T) (simulate.NIC, string) {
	m, err := simulate.Lookup(machine)
	testkit.Must(t, err)
	return m.NICs[5], "pci-" + strings.NewReplacer(":", "-", ".", "-").Replace(m.NICs[5].Address)
}

// heldCardDies kills one card under a pod that holds them all. busy is the node's offer before that.
func (c cluster) heldCardDies(t *testing.T, n *lab.Node, create creator, busy, short lab.Offer) {
	ns := c.Namespace(t)
	nic, name := anyCard(t)
	n.WaitForOffer(t, idle)
	holder := create(t, n, ns, "holder", cards)
	c.Cards(t, holder, cards)
	n.WaitForOffer(t, busy)

	testkit.Must(t, simulate.SetCounter(n.HardwareRoot(), nic, health.LostCommands, 1))
	c.WaitForEvent(t, ns, holder.Name, "DeviceChanged", name, health.LostCommands)
	n.WaitForOffer(t, short)
	c.WaitForLine(t, func() string {
		out, _ := c.Try(t, "", c.Kit.Fabricwire, "status", "--pod", holder.Name, "--namespace", ns)
		return out
	}, name)
	c.KillContainer(t, holder, "main")
	c.WaitForPod(t, holder, "to be refused its dead card", func(pod *corev1.Pod) bool {
		waiting := lab.ContainerStatus(pod, "main").State.Waiting
		return waiting != nil && waiting.Reason == "CreateContainerError" && strings.Contains(waiting.Message, name)
	})

	// Binding the driver again resets the counter.
	testkit.Must(t, simulate.Remove(n.HardwareRoot(), nic), simulate.Add(n.HardwareRoot(), nic))
	c.WaitForPod(t, holder, "to run again", func(pod *corev1.Pod) bool { return lab.ContainerStatus(pod, "main").State.Running != nil })
	c.Cards(t, holder, cards)
}

// vanishedCard replaces the plugin of a node that has lost a card.
func (c cluster) vanishedCard(t *testing.T, n *lab.Node) {
	ns := c.Namespace(t)
	nic, name := anyCard(t)
	n.WaitForOffer(t, idle)
	testkit.Must(t, simulate.Unplug(n.HardwareRoot(), nic))
	c.DeletePods(t, n.WaitForDriver(t))
	n.WaitForDriver(t)
	n.WaitForOffer(t, lab.Offer{Claims: cards - 1, Limits: cards - 1})
	capacity := n.Object(t).Status.Capacity[lab.EFAResource]
	told := func(row lab.NodeStatus) bool {
		return row.Name == n.Name && row.State != "Ready" && strings.Contains(row.Cause, name)
	}
	c.WaitFor(t, "status to name the lost card", func() error {
		status, err := c.Status(t)
		if err == nil && !slices.ContainsFunc(status.Nodes, told) {
			return fmt.Errorf("it shows %+v", status.Nodes)
		}
		return err
	})
	if capacity.Value() != cards {
		t.Errorf("the capacity is %s", &capacity)
	}

	// Without device taints the claim is allocated, and the node refuses it.
	all := c.claimOn(t, n, ns, "all", 0)
	if c.Options.Kubernetes == "1.34" {
		c.WaitForEvent(t, ns, all.Name, "got 31 of 32", name)
	} else {
		c.WaitUnschedulable(t, all)
	}
	c.DeletePods(t, all)
	testkit.Must(t, simulate.Add(n.HardwareRoot(), nic))
	n.WaitForOffer(t, idle)
}

// lowerShares turns sharing off while two pods with limits hold each card.
func (c cluster) lowerShares(t *testing.T, n *lab.Node) {
	ns := c.Namespace(t)
	c.Install(t, lab.DefaultValues(t), "shares: 2")
	n.WaitForOffer(t, lab.Offer{Claims: cards, Limits: 2 * cards})
	first := c.limitOn(t, n, ns, "first", cards)
	c.Cards(t, first, cards)
	second := c.limitOn(t, n, ns, "second", cards)
	c.Cards(t, second, cards)
	pids := []int{c.PID(t, first, "main"), c.PID(t, second, "main")}

	c.Install(t, lab.DefaultValues(t))
	late := c.limitOn(t, n, ns, "late", 1)
	c.WaitUnschedulable(t, late)
	c.DeletePods(t, late)
	// A restarted kubelet admits running pods again, against what is allocatable then.
	n.Kubelet.Restart(t)
	bystander := n.Select(lab.Pod(ns, "bystander"))
	c.Create(t, bystander)
	c.WaitForPhase(t, bystander, corev1.PodRunning)
	for i, pod := range []*corev1.Pod{first, second} {
		now, err := c.Client.CoreV1().Pods(ns).Get(t.Context(), pod.Name, metav1.GetOptions{})
		if testkit.Must(t, err); now.Status.Phase != corev1.PodRunning || c.PID(t, pod, "main") != pids[i] {
			t.Fatalf("%s is %s: %s", pod.Name, now.Status.Phase, now.Status.Message)
		}
	}

	// Each card's first share is free now, and the second pod still has every card.
	c.DeletePods(t, first)
	n.WaitForOffer(t, servingLimits)
	late = c.limitOn(t, n, ns, "late", 1)
	c.WaitUnschedulable(t, late)
	c.DeletePods(t, late, second)
	n.WaitForOffer(t, idle)
	c.Cards(t, c.limitOn(t, n, ns, "last", cards), cards)
}
