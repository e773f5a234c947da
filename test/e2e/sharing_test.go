package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// documented returns the first YAML block of docs/cards.md that has the given line.
func (c *cluster) documented(t *testing.T, line string) string {
	const page = "cards.md"
	t.Helper()
	text, err := os.ReadFile(filepath.Join(c.Kit.Repository, "docs", page))
	testkit.Must(t, err)
	for _, rest := range strings.Split(string(text), "```yaml\n")[1:] {
		if block, _, _ := strings.Cut(rest, "```"); strings.Contains(block, line+"\n") {
			return block
		}
	}
	t.Fatalf("%s has no YAML block with %q", page, line)
	return ""
}

// holdDocumented is hold for a claim from docs/cards.md.
func (c *cluster) holdDocumented(t *testing.T, namespace, name string) *corev1.Pod {
	t.Helper()
	c.Apply(t, namespace, c.documented(t, "name: "+name))
	pod := lab.Pod(namespace, name, name)
	c.Create(t, pod)
	return pod
}

// expectMonitor starts a pod with admin access, which must see every card.
func (c *cluster) expectMonitor(t *testing.T, namespace, claim string) *corev1.Pod {
	t.Helper()
	c.Kubectl(t, "label", "namespace", namespace, resourcev1.DRAAdminNamespaceLabelKey+"=true")
	monitor := c.holdDocumented(t, namespace, claim)
	if got := c.Allocated(t, namespace, claim); len(got) != len(c.machine.NICs) {
		t.Errorf("the monitor got %d of %d cards", len(got), len(c.machine.NICs))
	}
	c.expectHolder(t, monitor)
	return monitor
}

// exclusiveCards shows that a held card is closed to all but a monitor, which stands in nobody's way.
func (c *cluster) exclusiveCards(t *testing.T) {
	ns, card := c.Namespace(t), at(c.machine.NICs[0])
	first := c.hold(t, ns, "first", 1, card)
	c.expectHolder(t, first)
	second := c.hold(t, ns, "second", 1, card)
	c.WaitUnschedulable(t, second)
	monitor := c.expectMonitor(t, ns, "monitor")

	c.DeletePods(t, first)
	c.expectHolder(t, second)
	c.DeletePods(t, monitor)
	c.expectAfterRestart(t, second)
}

// sharingUnavailable needs a driver with shares: 2, on a cluster without consumable capacity.
func (c *cluster) sharingUnavailable(t *testing.T) {
	c.WaitForEvent(t, metav1.NamespaceDefault, lab.NodeName, "SharingUnavailable", "DRAConsumableCapacity")
	c.WaitFor(t, "devices that promise no shares", func() error {
		if devices := c.Devices(t); slices.ContainsFunc(devices, func(d resourcev1.Device) bool { return len(d.Capacity) > 0 }) {
			return fmt.Errorf("they are %v", devices)
		}
		return nil
	})
	c.exclusiveCards(t)
}

// sharing needs a driver with shares: 2, and leaves one without.
func (c *cluster) sharing(t *testing.T) {
	ns, otherNS, nic := c.Namespace(t), c.Namespace(t), c.machine.NICs[0]
	a, b := c.hold(t, ns, "a", 1, at(nic)), c.hold(t, otherNS, "b", 1, at(nic))
	c.expectHolder(t, a, b)
	c.waitForStatus(t, ns, a.Name, preparedStatus(nic))
	third := c.hold(t, ns, "third", 1, at(nic))
	c.WaitUnschedulable(t, third)

	none := efas(ns, "none", 1, at(nic))
	none.Spec.Devices.Requests[0].Exactly.Capacity = &resourcev1.CapacityRequirements{
		Requests: map[resourcev1.QualifiedName]resource.Quantity{"shares": resource.MustParse("0")},
	}
	c.Create(t, none, lab.Pod(ns, none.Name, none.Name))
	monitor := c.expectMonitor(t, ns, "shared-monitor")
	c.WaitForEvent(t, ns, none.Name, "asks for 0 shares", "only admin access")

	whole := c.holdDocumented(t, ns, "whole-card")
	alone := c.Allocated(t, ns, whole.Name)[0].Device
	apart, counted := c.holdDocumented(t, ns, "two-cards"), c.hold(t, ns, "counted", 2)
	for _, pod := range []*corev1.Pod{apart, counted} {
		if got := c.Allocated(t, ns, pod.Name); got[0].Device == got[1].Device || got[0].Device == alone || got[1].Device == alone {
			t.Errorf("%s got %s and %s, while %s is held whole", pod.Name, got[0].Device, got[1].Device, alone)
		}
	}
	c.expectHolder(t, whole, apart, counted)

	c.DeletePods(t, a, monitor, whole, apart, counted)
	c.expectHolder(t, third)
	c.expectAfterRestart(t, b)

	// Once sharing is off, the card is nobody else's until both its shares have ended.
	c.install(t)
	waitForShared := func(want string) {
		c.WaitForLine(t, func() string {
			var shared []string
			for _, d := range c.WaitForDevices(t, len(c.machine.NICs)) {
				if capacity, counted := d.Capacity["shares"]; counted {
					shared = append(shared, d.Name+"×"+capacity.Value.String())
				}
			}
			return fmt.Sprint("shared: ", shared)
		}, "shared: ["+want+"]")
	}
	waitForShared(deviceName(nic) + "×1")
	late := c.hold(t, ns, "late", 1, at(nic))
	c.WaitUnschedulable(t, late)
	c.expectAfterRestart(t, third)
	c.DeletePods(t, third, b)
	c.expectHolder(t, late)
	c.DeletePods(t, late)
	waitForShared("")
}
