// Package verify_test runs fabricwire verify on simulated cards, for all but the traffic: its pods, rights and clean-up.
// TestSoftRoCE and package efa run it with the real programs.
package verify_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/api/cordon"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/internal/verify/report"
	"github.com/fabricwire/fabricwire/test/lab"
)

var kubernetes = lab.KubernetesFlag()

func TestVerify(t *testing.T) {
	options := kubernetes(t)
	options.Machine = machine
	lab.Run(t, options, func(t *testing.T, l *lab.Lab) {
		c := start(t, l)
		t.Run("a sound cluster passes, by claim and by limit", c.sound)
		t.Run("a user without the Role makes nothing", c.withoutRights)
		t.Run("the image lacks the tool", c.missingTool)
		if lab.Full() {
			t.Run("the image cannot be pulled", c.missingImage)
		}
		t.Run("Ctrl-C", c.interrupt)
		t.Run("kill -9", c.kill)
		t.Run("most cards fail, and none is cordoned", c.closedFabric)
		t.Run("bad cards are named and cordoned", c.badCards)
		t.Run("held and cordoned cards are left alone", c.heldAndCordoned)
		if lab.Full() {
			t.Run("a pod is lost", c.lostPod)
		}
		t.Run("as a gate", c.gate)
	})
}

func (c *cluster) sound(t *testing.T) {
	c.Kubectl(t, "taint", "node", c.first.Name, c.second.Name, "nvidia.com/gpu=present:NoSchedule")
	defer c.Kubectl(t, "taint", "node", c.first.Name, c.second.Name, "nvidia.com/gpu-")
	cmd := c.begin(t, simulated)
	c.finish(t, cmd, 0)
	for _, want := range []string{`lab-node +efa +\.\.\.\. +passed +83\.9 +83\.9 +20 us`, `worker +efa +\.\.\.\. +passed`, `8 cards passed, on 2 nodes in 1 round\n$`} {
		if !regexp.MustCompile(want).Match(cmd.out.Bytes()) {
			t.Errorf("the output lacks %s", want)
		}
	}
}

func (c *cluster) withoutRights(t *testing.T) {
	cmd := c.begin(t, "-n", "default")
	c.finish(t, cmd, 1)
	if said := cmd.progress.String(); !strings.Contains(said, "may not create jobs") || !strings.Contains(said, "verify-role.yaml") {
		t.Error("it does not name the rights")
	}
}

func (c *cluster) missingTool(t *testing.T) {
	result := c.verify(t, 1, "--image", lab.WorkloadImage, c.first.Name)
	wantCards(t, result, c.first, all("not-tested/image"))
	if said := fmt.Sprint(result.Findings); len(result.Nodes) != 1 || !strings.Contains(said, "has no fi_pingpong") || !strings.Contains(said, "node-not-openable") {
		t.Errorf("the report has %d nodes, and lacks the tool or what check found: %s", len(result.Nodes), said)
	}
}

func (c *cluster) missingImage(t *testing.T) {
	result := c.verify(t, 1, "--image", "lab.invalid/absent:1", "--start-timeout=50s", c.first.Name)
	wantCards(t, result, c.first, all("not-tested/image"))
	wantFindings(t, result, "image-unusable")
}

// hanging returns a run that waits for a silent card.
func (c *cluster) hanging(t *testing.T, flags ...string) (*command, []corev1.Pod) {
	t.Helper()
	c.setFault(t, c.first, 0, "silent")
	cmd := c.begin(t, append(flags, simulated, "--pair-timeout=5m")...)
	pods := c.runningPods(t)
	c.WaitFor(t, "a program to hang", func() error {
		_, err := c.Exec(t, &pods[0], "verify", "pidof", "sleep")
		return err
	})
	return cmd, pods
}

func (c *cluster) interrupt(t *testing.T) {
	cmd, pods := c.hanging(t)
	for _, pod := range pods {
		if listening, err := c.Exec(t, &pod, "verify", "netstat", "-lntu"); err != nil || strings.Contains(listening, "0.0.0.0:") || strings.Contains(listening, ":::") {
			t.Errorf("%s listens: %s%v", pod.Name, listening, err)
		}
		if _, err := c.Exec(t, &pod, "verify", "ls", "/var/run/secrets"); err == nil {
			t.Errorf("%s has a token", pod.Name)
		}
	}
	testkit.Must(t, cmd.Process.Signal(os.Interrupt))
	c.finish(t, cmd, 1)
}

func (c *cluster) kill(t *testing.T) {
	const lease = 10 * time.Second
	cmd, _ := c.hanging(t, "--lease="+lease.String())
	// A run that lives keeps its pods for longer than that.
	c.WaitFor(t, "the first lease to have run out", func() error {
		jobs, err := c.Client.BatchV1().Jobs(namespace).List(t.Context(), metav1.ListOptions{})
		if err == nil && (len(jobs.Items) != 1 || time.Since(jobs.Items[0].CreationTimestamp.Time) < lease+2*time.Second) {
			err = fmt.Errorf("there are %d Jobs", len(jobs.Items))
		}
		return err
	})
	c.runningPods(t)
	testkit.Must(t, cmd.Process.Kill())
	_ = cmd.Wait() // it was killed
	c.WaitFor(t, "the cluster to collect everything", func() error { return c.nothingLeft(t) })
}

func (c *cluster) lostPod(t *testing.T) {
	cmd, pods := c.hanging(t)
	gone := pods[0]
	if gone.Spec.NodeName != c.first.Name {
		gone = pods[1]
	}
	c.Kubectl(t, "delete", "pod", "-n", namespace, gone.Name)
	c.finish(t, cmd, 1)
	if out := cmd.out.String(); !strings.Contains(out, "the test pod was lost") || strings.Contains(out, " failed,") {
		t.Error("the loss of a pod is not reported as that")
	}
}

func (c *cluster) closedFabric(t *testing.T) {
	for _, node := range c.Nodes() {
		for rail := range c.nics {
			c.setFault(t, node, rail, "silent")
		}
	}
	result := c.verify(t, 1, simulated, "--pair-timeout=500ms", "--cordon")
	wantCards(t, result, c.first, all("cannot-tell/fabric"))
	wantFindings(t, result, "every-pair-fails", "cordon-refused")
	if said := fmt.Sprint(result.Findings); !strings.Contains(said, "no answer within 500ms") || !strings.Contains(said, "doctor --security-groups") {
		t.Error("the findings lack the time-out, or the command that checks the security group")
	}
}

func (c *cluster) badCards(t *testing.T) {
	c.Kubectl(t, "create", "clusterrolebinding", "cordon", "--clusterrole=fabricwire-verify-cordon", "--serviceaccount="+namespace+":"+account)
	c.setFault(t, c.first, 1, "slow")
	c.setFault(t, c.second, 2, "erring")
	result := c.verify(t, 1, simulated, "--cordon")
	wantCards(t, result, c.first, "passed slow/slow passed passed")
	wantCards(t, result, c.second, "passed passed failed/card passed")
	wantFindings(t, result)
	for node, want := range map[*lab.Node]struct{ card, reason string }{c.first: {c.card(1), "median is 83.9"}, c.second: {c.card(2), `\x1b[31mcq_readerr`}} {
		if got := cordon.Of(node.Object(t).Annotations); len(got.Devices) != 1 || !strings.Contains(got.Reason(want.card), want.reason) {
			t.Errorf("%s has the cordons %+v, want %+v", node.Name, got, want)
		}
	}
}

// heldAndCordoned starts with the cordons of badCards.
func (c *cluster) heldAndCordoned(t *testing.T) {
	c.WaitFor(t, "the plugin to withhold the cordoned card", func() error {
		if left := c.second.Object(t).Status.Allocatable["vpc.amazonaws.com/efa"]; left.Value() != 3 {
			return fmt.Errorf("%s are allocatable", &left)
		}
		return nil
	})
	users := c.Namespace(t)
	byClaim, byLimit := c.first.Select(lab.Pod(users, "by-claim", "last")), c.second.Select(lab.LimitPod(users, "by-limit", 1))
	c.Create(t, lab.Claim(users, "last", lab.Request("efa", lab.EFAClass, 1, `device.attributes["fabricwire.io"].index == 3`)), byClaim, byLimit)
	c.Cards(t, byClaim, 1)
	limited := c.Cards(t, byLimit, 1)[0]

	result := c.verify(t, 0, simulated)
	held := wantCards(t, result, c.first, "passed not-tested/cordoned passed not-tested/held").Cards[3]
	if held.Message != "held by claim "+users+"/last" {
		t.Errorf("the held card has %+v", held)
	}
	want := []string{"passed", "passed", "not-tested/cordoned", "passed"}
	for rail, nic := range c.nics {
		if limited == fmt.Sprint("/dev/infiniband/uverbs", nic.Verbs) {
			want[rail] = "not-tested/held"
		}
	}
	if node := wantCards(t, result, c.second, strings.Join(want, " ")); node.Verdict != report.Passed {
		t.Errorf("%s is %+v", node.Name, node.Outcome)
	}
	for _, holder := range []*corev1.Pod{byClaim, byLimit} {
		c.WaitForPod(t, holder, "to be left running", func(pod *corev1.Pod) bool {
			return pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil
		})
	}
}
