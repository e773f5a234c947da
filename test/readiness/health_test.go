package readiness

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

func deviceName(nic simulate.NIC) string {
	return "pci-" + strings.NewReplacer(":", "-", ".", "-").Replace(nic.Address)
}

func (c cluster) waitHealth(t *testing.T, pod *corev1.Pod, want corev1.ResourceHealthStatus) {
	t.Helper()
	c.WaitForPod(t, pod, "to show its device as "+string(want), func(pod *corev1.Pod) bool {
		statuses := lab.ContainerStatus(pod, "main").AllocatedResourcesStatus
		return len(statuses) == 1 && len(statuses[0].Resources) == 1 && statuses[0].Resources[0].Health == want
	})
}

func (c cluster) lostDeviceIsTainted(t *testing.T) {
	namespace := c.Namespace(t)
	holder := c.job(t, namespace, "holder", 1)
	held := c.Allocated(t, namespace, "holder")[0].Device
	nic := nics(t)[slices.IndexFunc(nics(t), func(nic simulate.NIC) bool { return deviceName(nic) == held })]
	c.waitHealth(t, holder, corev1.ResourceHealthStatusHealthy)

	testkit.Must(t, simulate.Remove(lab.HardwareRoot, nic))
	c.waitHealth(t, holder, corev1.ResourceHealthStatusUnhealthy)
	c.WaitForDevices(t, 3)
	devices := c.Devices(t)
	i := slices.IndexFunc(devices, func(d resourcev1.Device) bool { return d.Name == held })
	if i < 0 {
		t.Fatalf("%s was withdrawn", held)
	}
	taint := devices[i].Taints[0]
	testkit.Must(t, contains(fmt.Sprintf("%s=%s:%s", taint.Key, taint.Value, taint.Effect), "fabricwire.io/unhealthy=uverbs-missing:NoSchedule"))
	c.waitNotReady(t, lab.NodeName, "UverbsMissing", nic.Address)
	if tainted(c.node(t, lab.NodeName)) {
		t.Error("the node was tainted again, which nobody opted into")
	}

	// The holder was not evicted, or this would find no pod.
	c.DeletePods(t, c.WaitForPhase(t, holder, corev1.PodRunning))
	all := c.job(t, namespace, "all", 0)
	c.WaitUnschedulable(t, all)
	c.waitExplained(t, all, "has 3 free of the 4 needed: 4 published, 1 unhealthy")
	testkit.Must(t, simulate.Add(lab.HardwareRoot, nic))
	if nodes := c.View(t, all, "main").Nodes; len(nodes) != 4 {
		t.Errorf("the claim for all has %v", nodes)
	}
}

func (c cluster) lostDeviceIsWithdrawn(t *testing.T) {
	c.WaitForDevices(t, 4)
	namespace, nic := c.Namespace(t), nics(t)[1]
	testkit.Must(t, simulate.Remove(lab.HardwareRoot, nic))
	c.WaitFor(t, "the device to be withdrawn", func() error {
		if devices := c.Devices(t); len(devices) != 3 || slices.ContainsFunc(devices, func(d resourcev1.Device) bool { return d.Name == deviceName(nic) }) {
			return fmt.Errorf("%d devices are published", len(devices))
		}
		return nil
	})
	// No controller runs, and the slice cannot name the cause.
	c.WaitFor(t, "status to name the cause", func() error {
		row := c.row(t, lab.NodeName)
		return contains(string(row.State)+" "+row.Cause, "Degraded uverbs-missing", nic.Address)
	})
	all := c.job(t, namespace, "all", 0)
	c.waitExplained(t, all, "FailedPrepareDynamicResources", "asks for all devices but got 3 of 4", deviceName(nic))

	c.DeletePods(t, all)
	testkit.Must(t, simulate.Add(lab.HardwareRoot, nic))
	c.WaitForDevices(t, 4)
	if nodes := c.View(t, c.job(t, namespace, "again", 0), "main").Nodes; len(nodes) != 4 {
		t.Errorf("after the repair, the claim for all has %v", nodes)
	}
}

func (c cluster) missedAdjustment(t *testing.T) {
	read := func(path string) string {
		content, err := os.ReadFile(path)
		testkit.Must(t, err)
		return string(content)
	}
	snippet := read(filepath.Join(c.Kit.Repository, "deploy/containerd/required-plugins.toml"))
	testkit.Must(t, os.WriteFile(lab.ContainerdConfig, []byte(read(lab.ContainerdConfig)+snippet), 0o644))
	namespace := c.Namespace(t)
	adjusted := c.job(t, namespace, "adjusted", 1)
	if limit := c.View(t, adjusted, "main").Memlock; limit != 3<<20 {
		t.Fatalf("with NRI connected, memlock is %d", limit)
	}

	// A plugin that listens elsewhere still prepares claims, as one does that has just lost its connection.
	c.Containerd.Restart(t)
	c.Install(t, values, "paths: {nriSocket: /var/run/elsewhere/nri.sock}")
	missed := c.job(t, namespace, "missed", 1)
	example := read(filepath.Join(c.Kit.Repository, "deploy/examples/wait-for-nri.yaml"))
	c.Apply(t, namespace, strings.ReplaceAll(example, "busybox:1.37", lab.WorkloadImage))
	waiting := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "wait-for-nri"}}
	if limit := c.View(t, missed, "main").Memlock; limit != 3<<20 {
		t.Fatalf("without NRI, memlock is %d", limit)
	}
	c.waitExplained(t, waiting, `required plugin "fabricwire" not present`)

	const audited = "started while fabricwire's NRI plugin was not connected"
	c.Install(t, values)
	c.WaitForEvent(t, namespace, missed.Name, "MemlockNotInExec", audited)
	c.WaitForLine(t, func() string { return c.Logs(t, waiting, "main") }, "locked memory", fmt.Sprint(3<<20))
	if events := c.Events(t, namespace, adjusted.Name) + c.Events(t, namespace, waiting.Name); strings.Contains(events, audited) {
		t.Errorf("a holder that has its limit was warned:\n%s", events)
	}
}
