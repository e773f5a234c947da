package pools

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// node is a lab's node with its machine. Its methods name cards by their verbs names.
type node struct {
	*lab.Node
	simulate.Machine
	lab *lab.Lab
}

func nodeOf(t *testing.T, l *lab.Lab, n *lab.Node, machine string) node {
	m, err := simulate.Lookup(machine)
	testkit.Must(t, err)
	return node{n, m, l}
}

func (n node) String() string { return n.Node.Name }

// hasTaints is also true where claims can share a card.
func (n node) hasTaints() bool { return n.lab.Options.Kubernetes != "1.34" }

func (n node) nic(name string) simulate.NIC {
	return n.NICs[slices.IndexFunc(n.NICs, func(nic simulate.NIC) bool { return nic.IBName == name })]
}

// deviceName is the card's name in slices, status and metrics.
func (n node) deviceName(name string) string {
	return "pci-" + strings.NewReplacer(":", "-", ".", "-").Replace(n.nic(name).Address)
}

func (n node) setPort(t *testing.T, name, state string) {
	t.Helper()
	testkit.Must(t, simulate.SetPortState(n.HardwareRoot(), n.nic(name), state))
}

// entry returns a card's entry in the node's slices, which is zero if there is none.
func (n node) entry(t *testing.T, name string) resourcev1.Device {
	t.Helper()
	for _, d := range n.Devices(t) {
		if d.Name == n.deviceName(name) {
			return d
		}
	}
	return resourcev1.Device{}
}

// offers waits until the scheduler sees exactly that of a pool.
func (n node) offers(t *testing.T, pool api.Pool, want lab.Offer) {
	t.Helper()
	n.lab.WaitFor(t, fmt.Sprintf("%s to offer %+v of %s", n, want, pool.Name), func() error {
		allocatable := n.Object(t).Status.Allocatable[corev1.ResourceName(pool.Resource)]
		got, taints := lab.Offer{Limits: int(allocatable.Value())}, []resourcev1.DeviceTaint{}
		for _, d := range n.Devices(t) {
			if ptr.Deref(d.Attributes[api.PoolAttribute].StringValue, "") != pool.Name {
				continue
			}
			if taints = append(taints, d.Taints...); len(d.Taints) == 0 {
				got.Claims++
			}
		}
		if got != want {
			return fmt.Errorf("it offers %+v, with the taints %v", got, taints)
		}
		return nil
	})
}

// limit creates a pod that asks the scheduler for units of a pool's resource on the node.
func (n node) limit(t *testing.T, namespace, name string, pool api.Pool, units int64) *corev1.Pod {
	t.Helper()
	pod := n.Select(limitPod(namespace, name, pool, units))
	n.lab.Create(t, pod)
	return pod
}

func limitPod(namespace, name string, pool api.Pool, units int64) *corev1.Pod {
	pod := lab.Pod(namespace, name)
	pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{corev1.ResourceName(pool.Resource): *resource.NewQuantity(units, resource.DecimalSI)}
	return pod
}

// claim is limit for a claim. A count of 0 asks for all.
func (n node) claim(t *testing.T, namespace, name string, pool api.Pool, count int64) *corev1.Pod {
	t.Helper()
	pod := n.Select(lab.Pod(namespace, name, name))
	n.lab.Create(t, lab.Claim(namespace, name, lab.Request("cards", pool.DeviceClass(), count)), pod)
	return pod
}

// waits deletes a pod once the scheduler has found no place for it.
func (n node) waits(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	n.lab.WaitUnschedulable(t, pod)
	n.lab.DeletePods(t, pod)
}

// cards waits for a pod, which must be able to open count cards, and returns them in the machine's order.
func (n node) cards(t *testing.T, pod *corev1.Pod, count int) (names []string) {
	t.Helper()
	started := n.lab.WaitForPod(t, pod, "to start", func(pod *corev1.Pod) bool { return pod.Status.Phase != corev1.PodPending })
	if started.Status.Phase != corev1.PodRunning {
		t.Fatalf("%s is %s: %s: %s", pod.Name, started.Status.Phase, started.Status.Reason, started.Status.Message)
	}
	view := n.lab.View(t, pod, "main")
	for _, nic := range n.NICs {
		if i := slices.Index(view.Paths(), fmt.Sprint("/dev/infiniband/uverbs", nic.Verbs)); i >= 0 && view.Nodes[i].Open == "ENXIO" {
			names = append(names, nic.IBName)
		}
	}
	if len(names) != count {
		t.Fatalf("%s has %v, want %d cards", pod.Name, view.Nodes, count)
	}
	return names
}

// keepsRunning returns a check that the pod still has the process that it has now.
func (n node) keepsRunning(t *testing.T, pod *corev1.Pod) (check func()) {
	t.Helper()
	pid := n.lab.PID(t, pod, "main")
	return func() {
		t.Helper()
		if now := n.lab.PID(t, pod, "main"); now != pid {
			t.Errorf("the process of %s was %d and is now %d", pod.Name, pid, now)
		}
	}
}

// inDriver runs fabricwire in the node's driver pod.
func (n node) inDriver(t *testing.T, args ...string) (string, error) {
	t.Helper()
	return n.lab.Exec(t, n.WaitForDriver(t), lab.DriverContainer, append([]string{"fabricwire"}, args...)...)
}

// doctor returns what doctor says of the hardware, on one line, and whether it found no error.
func (n node) doctor(t *testing.T, flags ...string) (string, bool) {
	t.Helper()
	out, err := n.inDriver(t, append([]string{"doctor", "--checks=hardware"}, flags...)...)
	if out == "" {
		t.Fatalf("doctor printed nothing: %v", err)
	}
	return strings.Join(strings.Fields(out), " "), err == nil
}

func (n node) metrics(t *testing.T) string {
	t.Helper()
	driver := n.WaitForDriver(t)
	port := fmt.Sprint(driver.Spec.Containers[0].Ports[0].ContainerPort)
	page, err := n.lab.Client.CoreV1().Pods(driver.Namespace).ProxyGet("http", driver.Name, port, "metrics", nil).DoRaw(t.Context())
	testkit.Must(t, err)
	return string(page)
}

func (n node) metricsShow(t *testing.T, texts ...string) {
	t.Helper()
	n.lab.WaitForLine(t, func() string { return n.metrics(t) }, texts...)
}

// statusShows waits until the node's row in fabricwire status has all the texts, and returns it.
func (n node) statusShows(t *testing.T, texts ...string) string {
	t.Helper()
	return n.lab.WaitForLine(t, func() string {
		status, err := n.lab.Status(t)
		for _, row := range status.Nodes {
			if row.Name == n.String() {
				return fmt.Sprintf("%+v", row)
			}
		}
		return fmt.Sprint(err)
	}, texts...)
}

func (n node) conditionShows(t *testing.T, texts ...string) {
	t.Helper()
	n.lab.WaitForLine(t, func() string {
		for _, c := range n.Object(t).Status.Conditions {
			if c.Type == api.FabricReady {
				return fmt.Sprintf("%s %s: %s", c.Status, c.Reason, c.Message)
			}
		}
		return ""
	}, texts...)
}

// isSound waits until status shows that many cards, and nothing wrong.
func (n node) isSound(t *testing.T, cards int) {
	t.Helper()
	n.lab.WaitFor(t, "status to find "+n.String()+" sound", func() error { return n.CheckStatus(t, cards) })
}

func mustSay(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in: %s", part, text)
		}
	}
}

func mustNotSay(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q is in: %.2000s", part, text)
		}
	}
}
