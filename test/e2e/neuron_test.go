package e2e_test

import (
	"fmt"
	"net"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/probe"
)

const neuronClass = "neuron.fabricwire.io"

// neuronAndSharing covers two options in one roll-out, and leaves the node a trn1.32xlarge.
func (c *cluster) neuronAndSharing(t *testing.T) {
	c.machine = c.SetMachine(t, "inf1.2xlarge")
	c.Install(t, values, c.documented(t, "enabled: true"), c.documented(t, "shares: 2"), "takeoverDelay: 1s",
		// AWS's Neuron plugin cannot bind its socket under this.
		"node: {securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false, runAsUser: 1000}}")
	step(t, "an inf1 with no EFA serves a pod", c.inferentia)

	c.boot(t, "trn1.32xlarge", 8+16)
	step(t, "a claim gets Neuron devices with their own EFAs", c.trainium)
	step(t, "beside AWS's Neuron plugin or driver only the EFAs are offered", c.neuronRivals)
	if c.Options.Kubernetes == "1.34" {
		step(t, "without consumable capacity cards stay exclusive", c.sharingUnavailable)
	} else {
		step(t, "two claims share a card and a third waits", c.sharing)
	}
}

// expectNodes checks that a pod has the host's nodes of these paths, and no others.
func (c *cluster) expectNodes(t *testing.T, pod *corev1.Pod, paths ...string) {
	t.Helper()
	var want []probe.Node
	for _, path := range slices.Sorted(slices.Values(paths)) {
		node, err := probe.Examine(path)
		testkit.Must(t, err)
		want = append(want, node)
	}
	if got := c.View(t, pod, "main").Nodes; !slices.Equal(got, want) {
		t.Errorf("%s has nodes %v, want %v", pod.Name, got, want)
	}
}

func (c *cluster) inferentia(t *testing.T) {
	c.WaitForDevices(t, 1)
	if uid := processStatus(t, c.PID(t, c.WaitForDriver(t), lab.DriverContainer))["Uid"]; uid != "1000" {
		t.Errorf("the driver runs as uid %s", uid)
	}
	ns := c.Namespace(t)
	pod, second, network := lab.Pod(ns, "model", "model"), lab.Pod(ns, "second", "second"), lab.Pod(ns, "network", "network")
	c.Create(t, lab.Claim(ns, network.Name, lab.Request("r", lab.RDMAClass, 1)), network)
	c.WaitUnschedulable(t, network)
	c.Create(t, lab.Claim(ns, pod.Name, lab.Request("r", neuronClass, 1)), pod)
	c.expectNodes(t, pod, "/dev/neuron0")
	const prepared = `neuron-0 Prepared {"node":"/dev/neuron0","type":"neuron"}`
	c.waitForStatus(t, ns, pod.Name, prepared)

	if c.Options.Kubernetes == "1.34" {
		c.Create(t, lab.Claim(ns, second.Name, lab.Request("r", neuronClass, 1)))
	} else {
		second = lab.Pod(ns, second.Name)
		second.Spec.Containers[0].Resources.Limits = corev1.ResourceList{"aws.amazon.com/neuron": resource.MustParse("1")}
		// Until the kubelet has said that the claim has the device, the pod would be bound and fail.
		c.WaitForLine(t, func() string {
			return c.Kubectl(t, "get", "node", lab.NodeName, `--output=jsonpath=[{.status.allocatable.aws\.amazon\.com/neuron}]`)
		}, "[0]")
	}
	c.Create(t, second)
	c.WaitUnschedulable(t, second)

	// The module is loaded again, and gets another major.
	testkit.Must(t, simulate.RemoveNeuron(lab.HardwareRoot, 0))
	c.WaitForDevices(t, 0)
	testkit.Must(t, simulate.AddNeuron(lab.HardwareRoot, 0, simulate.NeuronMajor-1))
	c.WaitForDevices(t, 1)
	c.RestartContainer(t, pod, "main")
	c.expectNodes(t, pod, "/dev/neuron0")

	c.DeletePods(t, pod)
	c.expectNodes(t, second, "/dev/neuron0")
}

func (c *cluster) trainium(t *testing.T) {
	ns := c.Namespace(t)
	// With device 0 taken, the first whole group is 4 to 7, whose EFAs are not the first on the bus.
	taken := lab.Pod(ns, "taken", "taken")
	c.Create(t, lab.Claim(ns, taken.Name, lab.Request("r", neuronClass, 1, `device.attributes["resource.aws.com"].devicegroup1_id == "0000:10:1a.0"`)), taken)
	c.expectNodes(t, taken, "/dev/neuron0")
	quarter := c.holdDocumented(t, ns, "quarter")
	want := []string{"/dev/neuron4", "/dev/neuron5", "/dev/neuron6", "/dev/neuron7"}
	for _, nic := range c.machine.NICs {
		if nic.Address == "0000:20:19.0" || nic.Address == "0000:90:19.0" {
			want = append(want, fmt.Sprint("/dev/infiniband/uverbs", nic.Verbs))
		}
	}
	c.expectNodes(t, quarter, want...)
	c.DeletePods(t, taken, quarter)

	// Sixteen Neuron devices do not make up for a ninth EFA, and need none.
	c.Kubectl(t, "label", "node", lab.NodeName, "fabricwire.io/expected-devices=9")
	defer c.Kubectl(t, "label", "node", lab.NodeName, "fabricwire.io/expected-devices-")
	short, all := c.hold(t, ns, "short", 0), lab.Pod(ns, "all", "all")
	c.Create(t, lab.Claim(ns, all.Name, lab.Request("r", neuronClass, 0)), all)
	c.WaitForEvent(t, ns, short.Name, "has 8 of the 9")
	if got := c.View(t, all, "main").Paths(); len(got) != 16 {
		t.Errorf("a claim for all Neuron devices got %v", got)
	}
}

// neuronRivals stands in for AWS's programs with sockets of their names.
func (c *cluster) neuronRivals(t *testing.T) {
	sockets := map[string]string{
		"AWS's Neuron device plugin": "/var/lib/kubelet/device-plugins/neuron-devplugin.sock",
		"AWS's Neuron DRA driver":    c.Options.KubeletDir + "/plugins_registry/neuron.aws.com-reg.sock",
	}
	for name, socket := range sockets {
		listener, err := net.Listen("unix", socket)
		testkit.Must(t, err)
		c.WaitForEvent(t, metav1.NamespaceDefault, lab.NodeName, "SecondAllocator", name, "withholds 16 devices")
		for _, d := range c.WaitForDevices(t, len(c.machine.NICs)) {
			if kind := *d.Attributes["type"].StringValue; kind != "efa" {
				t.Errorf("beside %s, %s is still on offer", name, d.Name)
			}
		}
		testkit.Must(t, listener.Close())
		c.WaitForDevices(t, len(c.machine.NICs)+c.machine.Neurons)
	}
}
