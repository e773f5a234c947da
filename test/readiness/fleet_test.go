package readiness

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// How the fleet is tainted again.
const retaintAfter, retaintMax = 3 * time.Second, 2

// fakeNode has no kubelet, and no label that would draw the DaemonSet to it.
func fakeNode(name, expected string) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	if expected != "" {
		node.Labels = map[string]string{expectedLabel: expected}
		node.Spec.Taints = []corev1.Taint{{Key: gateTaint, Effect: corev1.TaintEffectNoSchedule}}
	}
	return node
}

func fakeSlice(node string) *resourcev1.ResourceSlice {
	return &resourcev1.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: node}, Spec: resourcev1.ResourceSliceSpec{
		Driver: "fabricwire.io", NodeName: &node,
		Pool:    resourcev1.ResourcePool{Name: node, Generation: 1, ResourceSliceCount: 1},
		Devices: []resourcev1.Device{{Name: "pci-0000-10-1b-0"}},
	}}
}

func (c cluster) taintedAmong(t *testing.T, names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !tainted(c.node(t, name)) })
}

func (c cluster) writesTo(t *testing.T, node string) int {
	t.Helper()
	return len(slices.DeleteFunc(c.Requests(t, controller), func(r lab.APIRequest) bool {
		return !r.IsWrite() || r.Resource != "nodes" || r.Name != node
	}))
}

// fleet runs two controllers with the chart's arguments, RBAC and policy, over nodes that exist only in the API.
func (c cluster) fleet(t *testing.T) {
	command := c.ControllerCommand(t)
	start := func(name string) *lab.Process { return c.Spawn(t, name, command...) }
	first := start("first")
	c.WaitForLine(t, first.Log, "Judging nodes")
	second := start("second")

	names := []string{"fleet-0", "fleet-1", "fleet-2", "fleet-3", "fleet-4"}
	for _, name := range names {
		node := fakeNode(name, "1")
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: "nvidia.com/gpu", Effect: corev1.TaintEffectNoSchedule})
		c.Create(t, node, fakeSlice(name))
	}
	legacy := fakeNode("legacy", "2")
	legacy.Status.Capacity = corev1.ResourceList{"vpc.amazonaws.com/efa": resource.MustParse("2")}
	legacy.Status.Allocatable = legacy.Status.Capacity
	c.Create(t, legacy)
	for _, name := range append(names, legacy.Name) {
		c.waitOpen(t, name)
	}
	if taints := c.node(t, names[0]).Spec.Taints; len(taints) != 1 {
		t.Errorf("the node's other taint did not stay: %v", taints)
	}
	if row := c.row(t, legacy.Name); row.API != "device-plugin" || row.Healthy != 2 {
		t.Errorf("in device plugin mode, status says %+v", row)
	}
	// Changes that leave the verdict as it is must cause no write, not even one that changes nothing.
	writes := c.writesTo(t, legacy.Name)
	c.Kubectl(t, "patch", "node", legacy.Name, "--subresource=status", "--patch",
		`{"metadata": {"labels": {"pool": "a"}}, "status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": "2030-01-01T00:00:00Z"}]}}`)

	// Every node loses its devices, as under a bad roll-out.
	lost := time.Now()
	for _, name := range names {
		testkit.Must(t, c.Client.ResourceV1().ResourceSlices().Delete(t.Context(), name, metav1.DeleteOptions{}))
	}
	c.WaitForEvent(t, metav1.NamespaceDefault, "", "FabricTaintAdded")
	if waited := time.Since(lost); waited < retaintAfter {
		t.Errorf("a node was tainted after only %s", waited)
	}
	waitCapped := func(p *lab.Process, open int) []string {
		t.Helper()
		var closed []string
		c.WaitFor(t, "the cap to hold nodes open", func() error {
			capped := strings.Count(p.Log(), "FabricTaintCapped")
			if closed = c.taintedAmong(t, names); capped < open || len(closed) < retaintMax {
				return fmt.Errorf("%d are held open and %v are tainted", capped, closed)
			}
			return nil
		})
		if len(closed) != retaintMax {
			t.Fatalf("%v are tainted, with a cap of %d", closed, retaintMax)
		}
		return closed
	}
	closed := waitCapped(first, len(names)-retaintMax)
	if strings.Contains(second.Log(), "Judging nodes") {
		t.Error("both replicas lead")
	}

	// The leader dies during an outage of the API server. The cap holds for the next.
	c.APIServer.Kill()
	first.Kill()
	c.APIServer.Start(t)
	if now := waitCapped(second, len(names)-retaintMax); !slices.Equal(now, closed) {
		t.Errorf("%v were tainted, and now %v are", closed, now)
	}

	for _, name := range names {
		c.Create(t, fakeSlice(name))
	}
	for _, name := range names {
		c.waitOpen(t, name)
	}
	if now := c.writesTo(t, legacy.Name); writes == 0 || now != writes {
		t.Errorf("opening a node took %d writes, and %d more followed although its verdict stayed", writes, now-writes)
	}

	c.Kubectl(t, "label", "node", legacy.Name, expectedLabel+"-")
	c.WaitFor(t, "the condition to go with the label", func() error {
		if conditions := c.node(t, legacy.Name).Status.Conditions; len(conditions) != 1 {
			return fmt.Errorf("the node has %v", conditions)
		}
		return nil
	})
}
