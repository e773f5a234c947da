package e2e_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/retry"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

func (c *cluster) currentClaim(t *testing.T, namespace, name string) *resourcev1.ResourceClaim {
	t.Helper()
	claim, err := c.Client.ResourceV1().ResourceClaims(namespace).Get(t.Context(), name, metav1.GetOptions{})
	testkit.Must(t, err)
	return claim
}

// waitForStatus waits until a claim's entries, each as "DEVICE REASON DATA", are the wanted ones.
func (c *cluster) waitForStatus(t *testing.T, namespace, name string, want ...string) {
	t.Helper()
	c.WaitFor(t, fmt.Sprintf("claim %s to have the status %q", name, want), func() error {
		var got []string
		for _, entry := range c.currentClaim(t, namespace, name).Status.Devices {
			line := entry.Device + " " + entry.Conditions[0].Reason
			if entry.Data != nil {
				line += " " + string(entry.Data.Raw)
			}
			got = append(got, line)
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("it has %q", got)
		}
		return nil
	})
}

func preparedStatus(nic simulate.NIC) string {
	return fmt.Sprintf(`%s Prepared {"ibName":%q,"node":"/dev/infiniband/uverbs%d","pciAddress":%q,"type":"efa"}`, deviceName(nic), nic.IBName, nic.Verbs, nic.Address)
}

func (c *cluster) claimStatus(t *testing.T) {
	ns, nic := c.Namespace(t), &c.machine.NICs[5]
	pod := c.hold(t, ns, "holder", 1, at(*nic))
	c.waitForStatus(t, ns, pod.Name, preparedStatus(*nic))
	described := c.Kubectl(t, "describe", "resourceclaim", "--namespace", ns, pod.Name)
	if !strings.Contains(described, nic.IBName) || !strings.Contains(described, fmt.Sprint("/dev/infiniband/uverbs", nic.Verbs)) {
		t.Errorf("kubectl describe does not show the device:\n%s", described)
	}
	c.expectHolder(t, pod)
	t.Run("a driver writes only its own entries", func(t *testing.T) { c.statusPolicy(t, ns, pod.Name) })

	testkit.Must(t, simulate.Remove(lab.HardwareRoot, *nic))
	c.waitForStatus(t, ns, pod.Name, deviceName(*nic)+" DeviceUnusable")
	nic.IBName = "renamed"
	testkit.Must(t, simulate.Add(lab.HardwareRoot, *nic))
	c.waitForStatus(t, ns, pod.Name, preparedStatus(*nic))

	c.DeletePods(t, pod)
	c.waitForStatus(t, ns, pod.Name)
	c.WaitForDevices(t, len(c.machine.NICs))
}

// statusPolicy needs a prepared claim. Its writes are dry runs.
func (c *cluster) statusPolicy(t *testing.T, ns, own string) {
	type change = func(*resourcev1.ResourceClaimStatus)
	as := func(tokenFlags ...string) func(claim string, edit change) func() error {
		config, err := clientcmd.BuildConfigFromFlags("", c.KubeconfigFor(t, lab.DriverNamespace, "fabricwire-node", tokenFlags...))
		testkit.Must(t, err)
		claims := kubernetes.NewForConfigOrDie(config).ResourceV1().ResourceClaims(ns)
		return func(name string, edit change) func() error {
			return func() error {
				claim := c.currentClaim(t, ns, name)
				edit(&claim.Status)
				_, err := claims.UpdateStatus(t.Context(), claim, metav1.UpdateOptions{DryRun: dryRun})
				return err
			}
		}
	}
	driver := as("--bound-object-kind=Pod", "--bound-object-name="+c.WaitForDriver(t).Name)
	erase := func(s *resourcev1.ResourceClaimStatus) { s.Devices = nil }
	testkit.Must(t, driver(own, erase)())

	// From 1.36 the API server refuses some of these itself, before the policy is asked.
	refused := func(byPolicy string, attempt func() error) {
		t.Helper()
		c.WaitFor(t, "a refusal with "+byPolicy, func() error {
			err := fmt.Sprint(attempt())
			if !strings.Contains(err, byPolicy) && (c.Options.Kubernetes == "1.34" || !strings.Contains(err, `requires resource="resourceclaims/`)) {
				return fmt.Errorf("the answer is %s", err)
			}
			return nil
		})
	}
	refused("bound to no node", as()(own, erase))
	refused("allocation or its users", driver(own, func(s *resourcev1.ResourceClaimStatus) { s.ReservedFor = nil }))
	refused("allocation or its users", driver(own, func(s *resourcev1.ResourceClaimStatus) { *s = resourcev1.ResourceClaimStatus{} }))

	// Allocated to this node, so that only the policy stands between the driver and the other node's pool.
	mixed := efas(ns, "mixed", 3)
	c.Create(t, mixed)
	refused("allocation or its users", driver(mixed.Name, func(s *resourcev1.ResourceClaimStatus) { s.Allocation = &resourcev1.AllocationResult{} }))
	entries := []resourcev1.AllocatedDeviceStatus{
		{Driver: "gpu.example.com", Pool: lab.NodeName, Device: "a"},
		{Driver: "fabricwire.io", Pool: "other-node", Device: "b"},
		{Driver: "fabricwire.io", Pool: lab.NodeName, Device: "c"},
	}
	allocation := &resourcev1.AllocationResult{NodeSelector: c.currentClaim(t, ns, own).Status.Allocation.NodeSelector}
	for _, e := range entries {
		allocation.Devices.Results = append(allocation.Devices.Results,
			resourcev1.DeviceRequestAllocationResult{Request: "efa", Driver: e.Driver, Pool: e.Pool, Device: e.Device})
	}
	admin := c.Client.ResourceV1().ResourceClaims(ns)
	store := func(devices []resourcev1.AllocatedDeviceStatus) {
		testkit.Must(t, retry.RetryOnConflict(retry.DefaultRetry, func() error {
			claim := c.currentClaim(t, ns, mixed.Name)
			claim.Status = resourcev1.ResourceClaimStatus{Allocation: allocation, Devices: devices}
			_, err := admin.UpdateStatus(t.Context(), claim, metav1.UpdateOptions{})
			return err
		}))
	}
	add := func(i int) change {
		return func(s *resourcev1.ResourceClaimStatus) { s.Devices = append(s.Devices, entries[i]) }
	}
	const notOwn = "only the status of its own devices"
	store(nil)
	refused(notOwn, driver(mixed.Name, add(0)))
	c.expectRefusal(t, notOwn, driver(mixed.Name, add(1)))
	store(entries[:2])
	refused(notOwn, driver(mixed.Name, erase))
	testkit.Must(t, driver(mixed.Name, add(2))())

	// Others patch claims in JSON, which must leave the driver's data byte for byte as it was.
	before := c.currentClaim(t, ns, own).Status.Devices[0].Data.Raw
	patched, err := admin.Patch(t.Context(), own, types.MergePatchType, []byte(`{"status": {}}`), metav1.PatchOptions{DryRun: dryRun}, "status")
	testkit.Must(t, err)
	if after := patched.Status.Devices[0].Data.Raw; string(after) != string(before) {
		t.Errorf("a patch turns the data %s into %s", before, after)
	}
}
