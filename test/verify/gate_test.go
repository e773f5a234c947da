package verify_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

const (
	gateNamespace = lab.Release + "-gate"
	controller    = lab.Release + "-controller"
)

var controllerPods = metav1.ListOptions{LabelSelector: "app.kubernetes.io/component=controller"}

// gate has the controller run verify. A node is new to it whenever it has the start-up taint.
func (c *cluster) gate(t *testing.T) {
	for _, node := range c.Nodes() {
		c.Command(t, c.Kit.Fabricwire, "uncordon", node.Name)
		node.Label(t, api.ExpectedLabel, "3")
	}
	c.installGate(t, jobImage)
	defer func() {
		if t.Failed() {
			t.Log(c.Kubectl(t, "logs", "--namespace", lab.DriverNamespace, "--selector", controllerPods.LabelSelector, "--tail=60"))
			c.Describe(t, gateNamespace)
		}
	}()
	t.Run("the controller may make pods in one restricted namespace", c.gateRights)
	t.Run("a job keeps its cards, and the new node tests itself", c.gateBesideAJob)
	t.Run("a bad card keeps its node closed under any leader, until it is cordoned", c.gateWithABadCard)
	if lab.Full() {
		t.Run("the leader is killed during a test", c.gateAfterAKill)
	}
	t.Run("a broken image is not the node's fault", c.gateWithABrokenImage)
	c.WaitFor(t, "the tests' objects to go", func() error {
		if left := c.Kubectl(t, "get", "jobs,pods,resourceclaims", "-n", gateNamespace, "-o", "name"); strings.TrimSpace(left) != "" {
			return errors.New(left)
		}
		return nil
	})
}

func (c *cluster) installGate(t *testing.T, image string) {
	t.Helper()
	c.Install(t, lab.DefaultValues(t), values,
		fmt.Sprintf("controller: {replicas: 1, verify: {image: %q}, extraArgs: [%q]}", image, strings.Replace(simulated, "--", "--verify-", 1)))
	c.Kubectl(t, "rollout", "status", "deployment", controller, "--namespace", lab.DriverNamespace)
}

func (c *cluster) closeNode(t *testing.T, node *lab.Node) {
	t.Helper()
	c.Kubectl(t, "taint", "--overwrite", "node", node.Name, api.GateTaint+":NoSchedule")
}

// waitForGate waits until the condition gives a reason, and fails at once if the node opens without it.
func (c *cluster) waitForGate(t *testing.T, node *lab.Node, reason string, says ...string) {
	t.Helper()
	c.WaitFor(t, node.Name+" to have the reason "+reason, func() error {
		now := readiness.Driver{}.NodeOf(node.Object(t))
		got := now.Condition.Reason + ": " + now.Condition.Message
		lacks := func(words string) bool { return !strings.Contains(got, words) }
		switch reached := now.Condition.Reason == reason && !slices.ContainsFunc(says, lacks); {
		case !now.Tainted() && (!reached || reason != readiness.DevicesReady):
			t.Fatalf("the node has opened with %s", got)
		case !reached || now.Tainted() && reason == readiness.DevicesReady:
			return errors.New("it is closed with " + got)
		}
		t.Log(got)
		return nil
	})
}

func (c *cluster) gateRights(t *testing.T) {
	for namespace, want := range map[string]bool{gateNamespace: true, lab.DriverNamespace: false, metav1.NamespaceDefault: false} {
		_, err := c.Try(t, "", "kubectl", "auth", "can-i", "create", "pods", "--namespace", namespace,
			"--as=system:serviceaccount:"+lab.DriverNamespace+":"+controller)
		if (err == nil) != want {
			t.Errorf("whether it may make pods in %s: %v", namespace, err)
		}
	}
	object, err := c.Client.CoreV1().Namespaces().Get(t.Context(), gateNamespace, metav1.GetOptions{})
	testkit.Must(t, err)
	if level := object.Labels["pod-security.kubernetes.io/enforce"]; level != "restricted" {
		t.Errorf("the namespace is %q", level)
	}
}

func (c *cluster) gateBesideAJob(t *testing.T) {
	job := c.first.Select(lab.Pod(c.Namespace(t), "job", "job"))
	c.Create(t, lab.Claim(job.Namespace, "job", lab.Request("efa", lab.EFAClass, 2)), job)
	c.WaitForPhase(t, job, corev1.PodRunning)
	c.closeNode(t, c.second)
	c.waitForGate(t, c.second, readiness.DevicesReady, "4 healthy devices, 3 expected (verified against itself")
	c.DeletePods(t, c.WaitForPhase(t, job, corev1.PodRunning))
	c.Kubectl(t, "delete", "resourceclaim", "job", "--namespace", job.Namespace)
}

func (c *cluster) gateWithABadCard(t *testing.T) {
	c.setFault(t, c.first, 2, "slow")
	c.closeNode(t, c.first)
	says := c.card(2) + " failed against " + c.second.Name
	c.waitForGate(t, c.first, readiness.VerifyFailed, says)
	status, err := c.Status(t)
	if err != nil || status.Nodes[0].State != "NotReady" || !strings.HasPrefix(status.Nodes[0].Cause, says) || !strings.Contains(status.Nodes[0].Fix, "cordon") {
		t.Errorf("status says %+v (%v)", status.Nodes, err)
	}

	testkit.Must(t, c.Client.CoreV1().Pods(lab.DriverNamespace).DeleteCollection(t.Context(), metav1.DeleteOptions{}, controllerPods))
	c.Kubectl(t, "rollout", "status", "deployment", controller, "--namespace", lab.DriverNamespace)
	c.waitForGate(t, c.first, readiness.VerifyFailed, says)
	c.Command(t, c.Kit.Fabricwire, "cordon", c.first.Name, c.card(2), "--reason", "slow")
	c.waitForGate(t, c.first, readiness.DevicesReady, "3 healthy devices, 3 expected (verified against "+c.second.Name)
	c.Command(t, c.Kit.Fabricwire, "uncordon", c.first.Name)
}

func (c *cluster) gateAfterAKill(t *testing.T) {
	// A silent card keeps the test's pods there until the kill.
	c.setFault(t, c.second, 0, "silent")
	c.closeNode(t, c.second)
	c.WaitFor(t, "the test's pods", func() error {
		if running := c.Kubectl(t, "get", "pods", "-n", gateNamespace, "--field-selector=status.phase=Running", "-o", "name"); len(strings.Fields(running)) != 2 {
			return fmt.Errorf("these run: %s", running)
		}
		return nil
	})
	pods, err := c.Client.CoreV1().Pods(lab.DriverNamespace).List(t.Context(), controllerPods)
	testkit.Must(t, err)
	c.KillContainer(t, &pods.Items[0], "controller")
	c.setFault(t, c.second, 0, "")
	c.waitForGate(t, c.second, readiness.DevicesReady, "verified against "+c.first.Name)
}

func (c *cluster) gateWithABrokenImage(t *testing.T) {
	c.installGate(t, lab.WorkloadImage)
	c.closeNode(t, c.second)
	c.waitForGate(t, c.second, readiness.VerifyImageBroken, "not the node", "fi_pingpong")
	c.Kubectl(t, "taint", "node", c.second.Name, api.GateTaint+"-")
	c.second.WaitUntilHealthy(t, len(c.nics))
}
