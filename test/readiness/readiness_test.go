// Package readiness tests the controller, the status command and device health on real clusters.
package readiness

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/cluster/status"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

const (
	machine       = "p4d.24xlarge"
	expectedLabel = "fabricwire.io/expected-devices"
	gateTaint     = "fabricwire.io/not-ready"
	controller    = "fabricwire-controller"

	values = `
memlock: 3Mi
controller: {enabled: true, grace: 1s}
`
)

// TestOneNodesLife follows a node from a cluster that cannot run the plugin to one that runs jobs.
// Each step starts where the last one ended.
func TestOneNodesLife(t *testing.T) {
	lab.Run(t, lab.Options{
		Machine:       machine,
		KubeletConfig: "registerWithTaints: [{key: " + gateTaint + ", effect: NoSchedule}]\n",
	}, func(t *testing.T, l *lab.Lab) {
		c := cluster{l}
		c.Kubectl(t, "label", "node", lab.NodeName, expectedLabel+"=max", corev1.LabelInstanceTypeStable+"="+machine)
		c.inTurn(t,
			step{"the chart installs where there is only Fargate", c.installsOnFargate},
			step{"the controller may change only its taint and condition", c.controllerIsConfined},
		)
		// The plugin is patient with a kubelet, so this one waits while other steps run.
		stray := c.startStrayPlugin(t)
		c.inTurn(t,
			step{"a plugin that cannot start is quoted", c.pluginCannotStart},
			step{"a node whose installer failed takes no job until it is repaired", c.installerFailed},
			step{"status says why a pod is pending", c.pendingPods},
			step{"status shows whether a claim's cards move data", c.trafficByClaim},
			step{"a lost device is tainted and its holder is told", c.lostDeviceIsTainted},
			step{"a card that dies under its holder starts no container", c.heldCardDies},
			step{"an idle card whose firmware hangs is withheld", c.firmwareHangs},
			step{"a vanished card outlasts an upgrade, until it is forgotten", c.vanishedCard},
			step{"a holder that missed NRI is told, and one that requires it waits", c.missedAdjustment},
			step{"a plugin that the kubelet never finds says so", stray},
			step{"the plugin stays with its holders under any taint", c.taintedNode},
			step{"status and the controller see rules and classes", c.rulesAndClasses},
			step{"a drain spares a controller", c.drainSparesAController},
			step{"new labels and names disturb no holder", c.relabelAndRename},
			step{"the condition goes with the controller", c.uninstall},
			step{"the plain manifest works in another namespace", c.kustomized},
		)
	})
}

// TestOldestCluster runs on a Kubernetes that has no device taints.
func TestOldestCluster(t *testing.T) {
	lab.Run(t, lab.Options{Kubernetes: "1.34", Machine: machine, Audit: true}, func(t *testing.T, l *lab.Lab) {
		c := cluster{l}
		// Under NRI injection, the plugin also watches pods.
		c.Install(t, "inject: nri", fmt.Sprintf("controller: {enabled: true, replicas: 0, grace: 1s, retaint: {enabled: true, after: %s, max: %d}}", retaintAfter, retaintMax))
		c.inTurn(t,
			step{"the controller may change only its taint and condition", c.controllerIsConfined},
			step{"a lost device is withdrawn and a short claim for all is refused", c.lostDeviceIsWithdrawn},
			step{"a card that dies under its holder starts no container", c.heldCardDies},
			step{"a card is cordoned and uncordoned by its verbs name", c.cordonsByVerbsName},
			step{"a fleet", c.fleet},
			step{"status shows whether a limit's cards move data", c.trafficByLimit},
			step{"the plugin lists and watches only its own node", func(t *testing.T) { c.CheckPluginStaysOnItsNode(t) }},
		)
	})
}

type cluster struct{ *lab.Lab }

type step struct {
	name string
	run  func(*testing.T)
}

func (cluster) inTurn(t *testing.T, steps ...step) {
	for _, s := range steps {
		if !t.Run(s.name, s.run) {
			t.FailNow()
		}
	}
}

func contains(text string, wanted ...string) error {
	for _, w := range wanted {
		if !strings.Contains(text, w) {
			return fmt.Errorf("no %q in:\n%s", w, text)
		}
	}
	return nil
}

func nics(t *testing.T) []simulate.NIC {
	m, err := simulate.Lookup(machine)
	testkit.Must(t, err)
	return m.NICs
}

func (c cluster) node(t *testing.T, name string) *corev1.Node {
	t.Helper()
	node, err := c.Client.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{})
	testkit.Must(t, err)
	return node
}

func condition(node *corev1.Node) corev1.NodeCondition {
	for _, c := range node.Status.Conditions {
		if c.Type == "FabricReady" {
			return c
		}
	}
	return corev1.NodeCondition{}
}

func tainted(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == gateTaint })
}

func (c cluster) waitOpen(t *testing.T, name string) {
	t.Helper()
	c.WaitFor(t, name+" to open", func() error {
		if node := c.node(t, name); tainted(node) || condition(node).Status != corev1.ConditionTrue {
			return fmt.Errorf("it has the taints %v and the condition %v", node.Spec.Taints, condition(node))
		}
		return nil
	})
}

// waitNotReady waits until the node's condition and the status command both give this cause.
func (c cluster) waitNotReady(t *testing.T, name, reason string, says ...string) {
	t.Helper()
	c.WaitFor(t, name+" to have the reason "+reason, func() error {
		got := condition(c.node(t, name))
		if got.Status != corev1.ConditionFalse || got.Reason != reason {
			return fmt.Errorf("its condition is %v", got)
		}
		if err := contains(got.Message, says...); err != nil {
			return err
		}
		row := c.row(t, name)
		if row.State != status.NotReady || row.Reason != reason || row.Cause == "" {
			return fmt.Errorf("status says %+v", row)
		}
		t.Log(got.Message)
		return contains(got.Message, row.Cause)
	})
}

// status runs the command, and reports whether it exited 1 for a finding.
func (c cluster) status(t *testing.T, args ...string) (out string, failed bool) {
	t.Helper()
	out, err := c.Try(t, "", c.Kit.Fabricwire, append([]string{"status"}, args...)...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 || out == "" {
		testkit.Must(t, err)
	}
	return out, err != nil
}

func (c cluster) row(t *testing.T, name string) status.Row {
	t.Helper()
	out, _ := c.status(t, "-o", "json")
	var result status.Cluster
	testkit.Must(t, json.Unmarshal([]byte(out), &result))
	for _, row := range result.Nodes {
		if row.Name == name {
			return row
		}
	}
	return status.Row{}
}

// waitExplained waits until status explains the pending pod in these words.
func (c cluster) waitExplained(t *testing.T, pod *corev1.Pod, says ...string) {
	t.Helper()
	c.WaitFor(t, "status to explain pod "+pod.Name, func() error {
		out, failed := c.status(t, "--pod", pod.Name, "-n", pod.Namespace)
		if err := contains(out, says...); err != nil {
			return err
		}
		if !failed {
			t.Error("status exited 0 for a pending pod")
		}
		t.Log(out)
		return nil
	})
}

// job creates a pod with a claim of its own name for count EFAs, or all for 0.
func (c cluster) job(t *testing.T, namespace, name string, count int64) *corev1.Pod {
	t.Helper()
	pod := lab.Pod(namespace, name, name)
	c.Create(t, lab.Claim(namespace, name, lab.Request("efa", lab.EFAClass, count)), pod)
	return pod
}
