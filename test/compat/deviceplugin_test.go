package compat

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

const pluginValues = `
api: device-plugin
controller: {enabled: true, replicas: 1, grace: 1s}
mountProfiles: {libraries: {mounts: [{hostPath: /opt/amazon/efa}]}}
deviceClasses: {efa: {config: {mountProfiles: [libraries]}}}
`

// The oldest cluster has no extendedResourceName, and its runtime shows NRI no CDI names.
func TestDevicePlugin(t *testing.T) {
	lab.Run(t, lab.Options{Kubernetes: "1.34", Containerd: "1.7", Machine: "p5.48xlarge"}, func(t *testing.T, l *lab.Lab) {
		testkit.Must(t, os.MkdirAll("/opt/amazon/efa", 0o755))
		l.Kubectl(t, "label", "node", lab.NodeName, "fabricwire.io/expected-devices=32")
		l.Install(t, quick, pluginValues)
		waitForAllocatable(t, l, efa, 32)
		ns := l.Namespace(t)

		// This comes first. A kubelet that starts admits its pods again, perhaps before any plugin has
		// registered, and then fails one whose init container has devices or whose container has restarted.
		step(t, "it registers again after a kubelet restart", func(t *testing.T) {
			kept := legacyPod(ns, "kept", 4)
			l.Create(t, kept)
			held := served(t, l, kept, 4)
			l.WaitForPhase(t, kept, corev1.PodRunning)
			l.Kubelet.Restart(t)
			l.WaitFor(t, "a second registration", func() error {
				if n := strings.Count(l.DriverLog(t), `"Registered a resource" resource="`+efa); n < 2 {
					return fmt.Errorf("there has been %d", n)
				}
				return nil
			})
			waitForAllocatable(t, l, efa, 32)
			rest := legacyPod(ns, "rest", 28)
			l.Create(t, rest)
			served(t, l, rest, 28, held...)
			l.DeletePods(t, kept, rest)
		})

		pod := legacyPod(ns, "legacy", 4)
		var nodes []string
		step(t, "a legacy pod gets one PCIe group, and its other containers their own due", func(t *testing.T) {
			init := limit(lab.Container("init"), efa, 4)
			init.Command = []string{"sh", "-c", "ulimit -l; ls /dev/infiniband"}
			pod.Spec.InitContainers = []corev1.Container{init}
			pod.Spec.Containers = append(pod.Spec.Containers, lab.Container("sidecar"))
			l.Create(t, pod)
			nodes = served(t, l, pod, 4)
			roots := map[string]int{}
			for _, d := range hardware(t) {
				if slices.Contains(nodes, d.Nodes[0].Path) {
					roots[d.Root]++
				}
			}
			if len(roots) != 1 {
				t.Errorf("its cards are under %v", roots)
			}
			if mode := l.View(t, pod, "main").Mounts["/opt/amazon/efa"]; mode != "ro" {
				t.Errorf("the class's mount is %q", mode)
			}
			if got := strings.Fields(l.Logs(t, pod, "init")); len(got) != 5 || got[0] != fmt.Sprint(memlock>>10) {
				t.Errorf("the init container saw %q", got)
			}
			if view := l.View(t, pod, "sidecar"); len(view.Nodes) > 0 || view.Memlock == memlock {
				t.Errorf("the sidecar has %v and a memlock limit of %d", view.Nodes, view.Memlock)
			}
		})

		step(t, "the controller, status and doctor understand it", func(t *testing.T) {
			waitForCondition(t, l, corev1.ConditionTrue, "32 healthy")
			waitForStatus(t, l, "the device plugin", func(s nodeStatus) bool { return s.API == "device-plugin" && s.Healthy == 32 && s.Cause == "" })
			if found := doctor(t, l); found != "" {
				t.Error(found)
			}
		})

		step(t, "a lost card is unhealthy, and returns to its holder under another number", func(t *testing.T) {
			machine, err := simulate.Lookup(l.Options.Machine)
			testkit.Must(t, err)
			path := func(nic simulate.NIC) string { return fmt.Sprint("/dev/infiniband/uverbs", nic.Verbs) }
			nic := machine.NICs[slices.IndexFunc(machine.NICs, func(nic simulate.NIC) bool { return path(nic) == nodes[0] })]
			testkit.Must(t, simulate.Remove(lab.HardwareRoot, nic))
			waitForAllocatable(t, l, efa, 31)
			l.WaitForEvent(t, ns, pod.Name, "DeviceChanged", "not usable")
			waitForCondition(t, l, corev1.ConditionFalse, "31 healthy")
			nic.Verbs = 40
			testkit.Must(t, simulate.Add(lab.HardwareRoot, nic))
			waitForAllocatable(t, l, efa, 32)
			nodes[0] = path(nic)
			slices.Sort(nodes)
			restartsWith(t, l, pod, nodes)
		})

		// This kubelet drops the new pod's connection when the old pod leaves.
		step(t, "after a surge update to shares and NRI injection, two pods hold each card", func(t *testing.T) {
			l.Install(t, quick, pluginValues, "{shares: 2, inject: nri, deviceClasses: {neuron: {enabled: true}}}")
			waitForAllocatable(t, l, efa, 64)
			l.Kubectl(t, "label", "node", lab.NodeName, "--overwrite", "fabricwire.io/expected-devices=33")
			waitForCondition(t, l, corev1.ConditionFalse, "32 healthy devices, 33 expected")
			all, others := legacyPod(ns, "all", 32), legacyPod(ns, "others", 28)
			l.Create(t, all, others)
			served(t, l, all, 32)
			served(t, l, others, 28, nodes...)
			l.DeletePods(t, all, others)
			restartsWith(t, l, pod, nodes)
			l.DeletePods(t, pod)
		})

		step(t, "Neuron and InfiniBand devices have names of their own", func(t *testing.T) {
			for _, c := range []struct {
				machine     string
				name        corev1.ResourceName
				allocatable int64
				node        string
			}{{"inf1.2xlarge", "aws.amazon.com/neuron", 1, "/dev/neuron0"}, {"infiniband", "rdma/hca", 24, "/dev/infiniband/uverbs"}} {
				l.SetMachine(t, c.machine)
				waitForAllocatable(t, l, c.name, c.allocatable)
				pod := lab.Pod(ns, "other")
				pod.Spec.Containers[0] = limit(pod.Spec.Containers[0], c.name, 1)
				l.Create(t, pod)
				if got := strings.Join(l.View(t, pod, "main").Paths(), " "); strings.Count(got, c.node) != 1 {
					t.Errorf("a pod that asks for %s has %q", c.name, got)
				}
				l.DeletePods(t, pod)
			}
		})

		step(t, "Neuron devices are withheld from a plugin that offers their cores", func(t *testing.T) {
			const neuron = "aws.amazon.com/neuron"
			l.SetMachine(t, "inf1.2xlarge")
			waitForAllocatable(t, l, neuron, 1)
			cores := &oldPlugin{devices: []device.Device{{IBName: "0"}}}
			kill := cores.start(t, "cores.sock", neuron+"core")
			waitForAllocatable(t, l, neuron, 0)
			l.WaitForEvent(t, metav1.NamespaceDefault, lab.NodeName, "SecondAllocator", neuron+"core")
			if found := doctor(t, l); !strings.Contains(found, "second-allocator: the device plugin for "+neuron+"core") {
				t.Errorf("doctor found %q", found)
			}
			kill()
			waitForAllocatable(t, l, neuron, 1)
		})
	})
}

func waitForCondition(t *testing.T, l *lab.Lab, status corev1.ConditionStatus, text string) {
	t.Helper()
	l.WaitFor(t, fmt.Sprintf("FabricReady to be %s, with %q", status, text), func() error {
		node, err := l.Client.CoreV1().Nodes().Get(t.Context(), lab.NodeName, metav1.GetOptions{})
		if err == nil && !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == "FabricReady" && c.Status == status && strings.Contains(c.Message, text)
		}) {
			err = fmt.Errorf("the conditions are %v", node.Status.Conditions)
		}
		return err
	})
}
