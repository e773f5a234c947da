package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

func (c *cluster) driverKilled(t *testing.T) {
	ns := c.Namespace(t)
	holder, damaged := c.hold(t, ns, "holder", 2), c.hold(t, ns, "damaged", 2)
	c.expectHolder(t, holder, damaged)
	revive := c.killDriver(t)

	c.RestartContainer(t, holder, "main")
	c.expectHolder(t, holder)

	// Of the other claim, only half a state file is left.
	uid := c.claimUID(t, ns, "damaged")
	files := c.files(t, uid)
	for _, spec := range files[:len(files)-1] {
		testkit.Must(t, os.Remove(spec))
	}
	testkit.Must(t, os.Truncate(c.stateFile(uid), 40))

	revive()
	c.WaitForEvent(t, ns, holder.Name, "MemlockNotInExec")
	c.waitForFiles(t, uid, files)
	c.expectAfterRestart(t, damaged)
	c.expectAfterRestart(t, holder)
	if events := c.Events(t, ns, damaged.Name); strings.Contains(events, "Memlock") {
		t.Errorf("a holder with its limit was warned:\n%s", events)
	}
}

// missedInjection is the price of --inject=nri: a runtime skips a plugin that is down.
func (c *cluster) missedInjection(t *testing.T) {
	ns := c.Namespace(t)
	pod := c.hold(t, ns, "holder", 1)
	c.expectHolder(t, pod)
	revive := c.killDriver(t)
	c.RestartContainer(t, pod, "main")
	c.expect(t, pod, "main", c.nothing())
	revive()
	c.WaitForEvent(t, ns, pod.Name, "DeviceChanged", "running without /dev/infiniband/"+c.dueTo(t, ns, "holder").nodes[0])
	c.expectAfterRestart(t, pod)
}

func (c *cluster) specsDeleted(t *testing.T) {
	ns := c.Namespace(t)
	pod := c.hold(t, ns, "holder", 2)
	c.expectHolder(t, pod)
	uid := c.claimUID(t, ns, "holder")
	files := c.files(t, uid)

	for _, spec := range files[:len(files)-1] {
		testkit.Must(t, os.Remove(spec))
	}
	c.waitForFiles(t, uid, files)
	c.expectAfterRestart(t, pod)

	// The driver's mount of the directory dies with it.
	driver := c.WaitForDriver(t)
	restarts := lab.ContainerStatus(driver, lab.DriverContainer).RestartCount
	c.WaitFor(t, "the CDI directory to be deleted", func() error { return os.RemoveAll(lab.CDIDir) })
	c.WaitForPod(t, driver, "to restart", func(pod *corev1.Pod) bool {
		return lab.ContainerStatus(pod, lab.DriverContainer).RestartCount > restarts
	})
	c.waitForFiles(t, uid, files)
	c.WaitForLine(t, func() string { return c.DriverLog(t) }, registered)
	c.expectAfterRestart(t, pod)
}

func (c *cluster) slicesDeleted(t *testing.T) {
	testkit.Must(t, c.Client.ResourceV1().ResourceSlices().DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	c.WaitForDevices(t, len(c.machine.NICs))
}

func (c *cluster) kubeletRestart(t *testing.T) {
	t.Run("slices come back without the library's delay", func(t *testing.T) {
		pod := c.hold(t, c.Namespace(t), "holder", 1)
		c.expectHolder(t, pod)
		before := c.Kubectl(t, "get", "resourceslices", "--output=name")
		c.expectLog(t, registered, func() { c.Kubelet.Restart(t) })
		since := time.Now()
		c.WaitFor(t, "new slices", func() error {
			if now := c.Kubectl(t, "get", "resourceslices", "--output=name"); now == "" || now == before {
				return fmt.Errorf("they are %q, and were %q", now, before)
			}
			return nil
		})
		if waited := time.Since(since); waited > 25*time.Second {
			t.Errorf("the slices came back %s after the registration", waited)
		}
		c.WaitForDevices(t, len(c.machine.NICs))
		c.expectAfterRestart(t, pod)
	})
	t.Run("a claim that the kubelet forgot is dropped", func(t *testing.T) {
		ns := c.Namespace(t)
		pod := c.hold(t, ns, "forgotten", 1)
		c.expectHolder(t, pod)
		uid, pid := c.claimUID(t, ns, "forgotten"), c.PID(t, pod, "main")
		c.expectLog(t, registered, func() {
			c.Kubelet.Kill()
			testkit.Must(t, os.Remove(filepath.Join(c.Options.KubeletDir, "dra_manager_state")))
			testkit.Must(t, c.Client.CoreV1().Pods(ns).Delete(t.Context(), pod.Name, *metav1.NewDeleteOptions(0)))
			c.Kubectl(t, "delete", "resourceclaim", "--namespace", ns, "forgotten")
			c.Kubelet.Start(t)
		})
		c.WaitFor(t, "the container to end", func() error {
			if _, err := os.Stat(fmt.Sprint("/proc/", pid)); err == nil {
				return fmt.Errorf("process %d runs", pid)
			}
			return nil
		})
		// A driver sweeps as it starts, which saves the wait for its next round.
		c.restartDriver(t)
		c.waitForFiles(t, uid, nil)
		c.WaitForDevices(t, len(c.machine.NICs))
	})
}

func (c *cluster) containerdRestart(t *testing.T) {
	ns := c.quietNamespace(t)
	before := c.hold(t, ns, "before", 1)
	c.expectHolder(t, before)
	c.expectLog(t, nriConnected, func() { c.Containerd.Restart(t) })
	c.expectHolder(t, c.hold(t, ns, "after", 1))
	c.expectAfterRestart(t, before)
}

func (c *cluster) surgeUpdate(t *testing.T) {
	ns := c.quietNamespace(t)
	var pods []*corev1.Pod
	startHolders := func() {
		for range 3 {
			pods = append(pods, c.hold(t, ns, fmt.Sprint("pod-", len(pods)), 1))
		}
	}
	// The old pod stays until the new one has been ready for minReadySeconds.
	c.patchDaemonSet(t, `{"spec": {"minReadySeconds": 3600, "template": {"metadata": {"annotations": {"update": "`+ns+`"}}}}}`)
	startHolders()
	c.WaitFor(t, "two ready drivers", func() error {
		drivers := c.DriverPods(t)
		if len(drivers) != 2 || !lab.ContainerStatus(drivers[1], lab.DriverContainer).Ready {
			return fmt.Errorf("there are %d pods", len(drivers))
		}
		return nil
	})
	startHolders()
	c.expectHolder(t, pods...)
	if drivers := c.DriverPods(t); len(drivers) != 2 || drivers[0].DeletionTimestamp != nil {
		t.Error("the old driver did not run alongside the new one")
	}

	c.patchDaemonSet(t, `{"spec": {"minReadySeconds": 0}}`)
	startHolders()
	c.expectHolder(t, pods...)
	c.WaitForDriver(t)
}
