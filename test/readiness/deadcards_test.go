package readiness

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// heldCardDies takes the last card, since one that fails three times is held back.
func (c cluster) heldCardDies(t *testing.T) {
	namespace, nic := c.Namespace(t), nics(t)[3]
	holder, joiner := lab.Pod(namespace, "holder", "efa"), lab.Pod(namespace, "joiner", "efa")
	selector := fmt.Sprintf(`device.attributes["fabricwire.io"].ibName == %q`, nic.IBName)
	c.Create(t, lab.Claim(namespace, "efa", lab.Request("efa", lab.EFAClass, 1, selector)), holder)
	waitReady := func(want metav1.ConditionStatus) {
		c.WaitFor(t, "the claim to show Ready="+string(want), func() error {
			claim, err := c.Client.ResourceV1().ResourceClaims(namespace).Get(t.Context(), "efa", metav1.GetOptions{})
			if err == nil && (len(claim.Status.Devices) != 1 || !meta.IsStatusConditionPresentAndEqual(claim.Status.Devices[0].Conditions, "Ready", want)) {
				return fmt.Errorf("it shows %v", claim.Status.Devices)
			}
			return err
		})
	}
	c.WaitForPhase(t, holder, corev1.PodRunning)
	waitReady(metav1.ConditionTrue)

	testkit.Must(t, simulate.SetCounter(lab.HardwareRoot, nic, health.LostCommands, 1))
	c.Create(t, joiner)
	waitReady(metav1.ConditionFalse)
	c.WaitForEvent(t, namespace, holder.Name, "DeviceChanged", deviceName(nic), health.LostCommands)
	c.waitExplained(t, holder, "is Running", deviceName(nic), health.LostCommands)
	c.waitExplained(t, joiner, "is Pending", "CreateContainerError", health.LostCommands)
	list, err := c.Exec(t, c.WaitForDriver(t), lab.DriverContainer, "fabricwire", "list")
	if testkit.Must(t, err, contains(list, health.LostCommands)); strings.Count(list, "active") != 3 {
		t.Errorf("list shows:\n%s", list)
	}

	// Binding the driver again resets the counter.
	testkit.Must(t, simulate.Remove(lab.HardwareRoot, nic), simulate.Add(lab.HardwareRoot, nic))
	waitReady(metav1.ConditionTrue)
	if nodes := c.View(t, joiner, "main").Nodes; len(nodes) != 1 {
		t.Errorf("after the repair, the second pod has %v", nodes)
	}
}

func (c cluster) firmwareHangs(t *testing.T) {
	hung, silent := nics(t)[2], nics(t)[3]
	answer, err := simulate.HangCommands(lab.HardwareRoot, hung)
	testkit.Must(t, err)
	// The cards seem to have sent many keep-alives in a short time, so that a short silence counts.
	for _, nic := range []simulate.NIC{hung, silent} {
		testkit.Must(t, simulate.SetCounter(lab.HardwareRoot, nic, health.KeepAlives, 1000))
	}
	c.waitNotReady(t, lab.NodeName, "DeviceUnresponsive", deviceName(hung), "keep-alives")
	// The card that only fell silent stays on offer.
	c.WaitForDevices(t, 3)
	testkit.Must(t, answer())
	c.waitOpen(t, lab.NodeName)
}

func (c cluster) vanishedCard(t *testing.T) {
	namespace, nic := c.Namespace(t), nics(t)[1]
	before := c.WaitForDriver(t)
	testkit.Must(t, simulate.Unplug(lab.HardwareRoot, nic))
	c.WaitForDevices(t, 3)
	c.Install(t, values, "node: {logVerbosity: 1}")
	driver := c.WaitForDriver(t)
	if driver.UID == before.UID {
		t.Fatal("the upgrade did not replace the driver")
	}
	c.waitNotReady(t, lab.NodeName, "DeviceLost", deviceName(nic))
	all := c.job(t, namespace, "all", 0)
	c.waitExplained(t, all, "4 published, 1 unhealthy")
	c.DeletePods(t, all)

	out, err := c.Exec(t, driver, lab.DriverContainer, "fabricwire", "forget", deviceName(nic))
	testkit.Must(t, err, contains(out, "Forgot"))
	c.waitNotReady(t, lab.NodeName, "TooFewDevices")
	if devices := c.Devices(t); len(devices) != 3 {
		t.Errorf("the slices have %v", devices)
	}
	testkit.Must(t, simulate.Add(lab.HardwareRoot, nic))
	c.waitOpen(t, lab.NodeName)
}
