package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

func (c *cluster) lostDevice(t *testing.T) {
	ns, nic, neighbour := c.Namespace(t), &c.machine.NICs[2], &c.machine.NICs[3]
	hasTaints := c.Options.Kubernetes != "1.34"
	pod := c.hold(t, ns, "holder", 1, at(*nic))
	c.expectHolder(t, pod)

	testkit.Must(t, simulate.Remove(lab.HardwareRoot, *nic))
	c.WaitForDevices(t, 31)
	devices := c.Devices(t)
	i := slices.IndexFunc(devices, func(d resourcev1.Device) bool { return d.Name == deviceName(*nic) })
	if hasTaints != (i >= 0) {
		t.Errorf("the lost device is published: %v; the cluster has device taints: %v", i >= 0, hasTaints)
	} else if hasTaints && (devices[i].Taints[0].Key != "fabricwire.io/unhealthy" || devices[i].Taints[0].Effect != resourcev1.DeviceTaintEffectNoSchedule) {
		t.Errorf("the lost device has the taints %v", devices[i].Taints)
	}
	c.WaitForEvent(t, ns, pod.Name, "DeviceChanged", deviceName(*nic))

	all := c.hold(t, ns, "all", 0)
	if hasTaints {
		c.WaitUnschedulable(t, all)
	} else {
		c.WaitForEvent(t, ns, all.Name, "asks for all devices but got 31 of 32", deviceName(*nic))
	}
	c.DeletePods(t, all)

	// It comes back under its neighbour's number, and the neighbour under its own.
	testkit.Must(t, simulate.Remove(lab.HardwareRoot, *neighbour))
	c.WaitForDevices(t, 30)
	nic.Verbs, neighbour.Verbs = neighbour.Verbs, nic.Verbs
	testkit.Must(t, simulate.Add(lab.HardwareRoot, *neighbour))
	testkit.Must(t, simulate.Add(lab.HardwareRoot, *nic))
	c.WaitForDevices(t, 32)
	c.expectAfterRestart(t, pod)
}

// boot changes the hardware under a new driver.
func (c *cluster) boot(t *testing.T, machine string, devices int) {
	t.Helper()
	c.machine = c.SetMachine(t, machine)
	c.restartDriver(t)
	c.WaitFor(t, fmt.Sprintf("one slice of %d devices", devices), func() error {
		list, err := c.Client.ResourceV1().ResourceSlices().List(t.Context(), metav1.ListOptions{})
		if err == nil && (len(list.Items) != 1 || len(list.Items[0].Spec.Devices) != devices) {
			return fmt.Errorf("%d slices have %d", len(list.Items), len(c.Devices(t)))
		}
		return err
	})
	c.WaitForDevices(t, devices)
}

func ibNames(devices []resourcev1.Device) []string {
	var names []string
	for _, d := range devices {
		names = append(names, *d.Attributes["ibName"].StringValue)
	}
	return names
}

func (c *cluster) otherMachines(t *testing.T) {
	c.Install(t, values)
	t.Run("a node with no RDMA is ready and serves an unknown EFA that appears later", c.lateDevice)
	t.Run("NVLink managers are not published", func(t *testing.T) {
		c.boot(t, "p6-b200.48xlarge", 8)
		for _, d := range c.Devices(t) {
			if kind := *d.Attributes["type"].StringValue; kind != "efa" {
				t.Errorf("%s is published with type %s", d.Name, kind)
			}
		}
		c.WaitForLine(t, func() string { return c.DriverLog(t) }, "devices=8 skipped=2")
	})
	t.Run("InfiniBand", c.infiniBand)
}

func (c *cluster) lateDevice(t *testing.T) {
	c.boot(t, "", 0)
	driver, ns := c.PID(t, c.WaitForDriver(t), lab.DriverContainer), c.Namespace(t)
	pod := c.hold(t, ns, "holder", 1)
	c.WaitUnschedulable(t, pod)

	var err error
	c.machine, err = simulate.Lookup("c5n.18xlarge")
	testkit.Must(t, err)
	nic := &c.machine.NICs[0]
	c.machine.Name, nic.Device, nic.IBName = "z9q.metal", 0xefaf, "efa_0"
	// All of sysfs comes first, and the node only once the driver has seen that it is missing.
	staged := t.TempDir()
	testkit.Must(t, c.machine.Write(staged))
	c.Command(t, "cp", "--archive", staged+"/sys", lab.HardwareRoot)
	testkit.Must(t, os.Mkdir("/dev/infiniband", 0o755))
	c.WaitForLine(t, func() string { return c.DriverLog(t) }, "devices=0 skipped=1")
	c.Command(t, "cp", "--archive", staged+"/dev/infiniband/uverbs0", "/dev/infiniband")
	c.expectHolder(t, pod)

	testkit.Must(t, simulate.Rename(lab.HardwareRoot, *nic, "rdmap0s31"))
	c.WaitFor(t, "the new name", func() error {
		devices := c.Devices(t)
		if len(devices) != 1 || devices[0].Name != deviceName(*nic) || ibNames(devices)[0] != "rdmap0s31" {
			return fmt.Errorf("the devices are %v", devices)
		}
		return nil
	})
	c.expectAfterRestart(t, pod)
	if c.PID(t, c.WaitForDriver(t), lab.DriverContainer) != driver {
		t.Error("the driver was restarted")
	}
}

func (c *cluster) infiniBand(t *testing.T) {
	c.boot(t, "infiniband", 12)
	start := func(t *testing.T, ns, class, ibName string) *corev1.Pod {
		pod, selector := lab.Pod(ns, "holder", "rdma"), fmt.Sprintf(`device.attributes["fabricwire.io"].ibName == %q`, ibName)
		c.Create(t, lab.Claim(ns, "rdma", lab.Request("rdma", class, 0, selector)), pod)
		return pod
	}
	t.Run("mlx5_1 is not mlx5_11, and comes with rdma_cm", func(t *testing.T) {
		if names := ibNames(c.Devices(t)); names[2] != "mlx5_2" || names[11] != "mlx5_11" {
			t.Errorf("the devices are published as %q", names)
		}
		c.expect(t, start(t, c.Namespace(t), lab.RDMAClass, "mlx5_1"), "main", due{nodes: []string{"uverbs1", "rdma_cm"}, memlock: memlock})
	})
	t.Run("the EFA class has none of them", func(t *testing.T) {
		c.WaitUnschedulable(t, c.hold(t, c.Namespace(t), "holder", 1))
	})
	t.Run("the umad class adds umad and never issm", func(t *testing.T) {
		pod := start(t, metav1.NamespaceDefault, umadClass, "mlx5_4")
		c.expect(t, pod, "main", due{nodes: []string{"uverbs4", "umad4", "rdma_cm"}, memlock: memlock})
		c.DeletePods(t, pod)
	})
	t.Run("example", func(t *testing.T) { c.runExample(t, "infiniband", 1) })
	t.Run("a card with only uverbs is served", func(t *testing.T) {
		for _, pattern := range []string{"sys/class/infiniband_mad", "sys/class/misc/rdma_cm", "sys/class/net", "dev/infiniband/[ir]*", "dev/infiniband/umad*"} {
			paths, err := filepath.Glob(filepath.Join(lab.HardwareRoot, pattern))
			testkit.Must(t, err)
			for _, path := range paths {
				testkit.Must(t, os.RemoveAll(path))
			}
		}
		c.restartDriver(t)
		c.expect(t, start(t, c.Namespace(t), lab.RDMAClass, "mlx5_11"), "main", due{nodes: []string{"uverbs11"}, memlock: memlock})
	})
}
