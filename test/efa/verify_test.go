package efa_test

import (
	"encoding/json"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/internal/verify/report"
	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/efacard"
	"github.com/fabricwire/fabricwire/test/lab/vm"
)

// verdict is what verify says of a card or a node.
type verdict struct {
	Verdict report.Verdict
	Cause   report.Cause
}

var passed = verdict{Verdict: report.Passed}

// verify runs the command on the whole cluster, and checks that it leaves nothing behind.
func (c cluster) verify(t *testing.T, stack vm.Stack, wantStatus int, flags ...string) (r report.Report) {
	t.Helper()
	for _, node := range c.nodes {
		c.waitForBothCards(t, node)
	}
	namespace := c.Namespace(t)
	var progress strings.Builder
	cmd := vm.Verify(t, c.Lab, namespace, stack, append(flags, "--output=json")...)
	cmd.Stderr = &progress
	start := time.Now()
	out, err := cmd.Output()
	t.Logf("verify took %.0f s:\n%s", time.Since(start).Seconds(), &progress)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("its report:\n%s", out)
		}
	})
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		testkit.Must(t, err)
	}
	testkit.Must(t, json.Unmarshal(out, &r))
	if status := cmd.ProcessState.ExitCode(); status != wantStatus {
		t.Errorf("it exits %d, want %d", status, wantStatus)
	}
	if left := c.Kubectl(t, "get", "pods,resourceclaims,jobs", "--namespace", namespace, "--output=name"); left != "" {
		t.Errorf("it leaves behind:\n%s", left)
	}
	return r
}

func cardName(node *vm.Node, card *vm.EFA) string { return node.Name + "/" + card.Name() }

// wantCards compares the verdicts of all cards. Those that are not in want must have passed, with figures.
func (c cluster) wantCards(t *testing.T, r report.Report, want map[*vm.EFA]verdict) {
	t.Helper()
	wanted, got := map[string]verdict{}, map[string]verdict{}
	for _, node := range c.nodes {
		for _, card := range node.EFAs {
			wanted[cardName(node, card)] = passed
			if v, named := want[card]; named {
				wanted[cardName(node, card)] = v
			}
		}
	}
	for _, node := range r.Nodes {
		for _, card := range node.Cards {
			got[node.Name+"/"+card.Name] = verdict{card.Verdict, card.Cause}
			t.Logf("%s/%s: %s, %.3g Gb/s, %.0f µs. %s", node.Name, card.Name, card.Verdict, card.Gbps, card.LatencyMicros, card.Message)
			if card.Verdict == report.Passed && (card.Gbps <= 0 || card.LatencyMicros <= 0) {
				t.Errorf("%s has passed without figures", card.Name)
			}
		}
	}
	if diff := cmp.Diff(wanted, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func (c cluster) verifySound(t *testing.T, stack vm.Stack) {
	defer vm.Pace(c.nodes)()
	before := map[*vm.EFA]int64{}
	for _, node := range c.nodes {
		for _, card := range node.EFAs {
			before[card] = card.Counter(t, "rx_bytes")
		}
	}
	c.wantCards(t, c.verify(t, stack, 0), nil)
	for card, bytes := range before {
		if received := card.Counter(t, "rx_bytes") - bytes; received < 1<<20 {
			t.Errorf("%s has passed, and received %d bytes", card.Name(), received)
		}
	}
}

// verifySilentCard breaks a card that the scheduler would choose first, so the job runs only if the cordon holds.
func (c cluster) verifySilentCard(t *testing.T) {
	node, card := c.nodes[1], c.nodes[1].EFAs[0]
	card.Drop(efacard.Silently)
	defer card.Drop(efacard.NoLoss)
	unpace := vm.Pace(c.nodes)
	r := c.verify(t, vm.Libfabric1, 1, "--cordon")
	unpace()
	defer c.Command(t, c.Kit.Fabricwire, "uncordon", node.Name)
	c.wantCards(t, r, map[*vm.EFA]verdict{card: {report.Failed, report.CauseCard}})
	if !slices.Equal(r.Cordoned, []string{cardName(node, card)}) {
		t.Fatalf("it cordons %q", r.Cordoned)
	}
	c.waitForBothCards(t, c.nodes[0])
	c.Node(t, node.Name).WaitForOffer(t, lab.Offer{Claims: 1, Limits: 1})
	t.Run("MPI by claim on the other cards", func(t *testing.T) {
		job := c.mpi(t, vm.Libfabric1, vm.ByClaim)
		if lab.Full() {
			c.bytesMove(t, job)
		}
	})
}

func (c cluster) verifySlowCard(t *testing.T) {
	defer vm.Pace(c.nodes)()
	card := c.nodes[0].EFAs[1]
	card.Slow(4 * vm.PacketTime)
	c.wantCards(t, c.verify(t, vm.Libfabric1, 1), map[*vm.EFA]verdict{card: {report.Slow, report.CauseSlow}})
}

func (c cluster) verifyNodeCutOff(t *testing.T) {
	defer vm.Pace(c.nodes)()
	node := c.nodes[1]
	node.Drop(efacard.Silently)
	defer node.Drop(efacard.NoLoss)
	r, blamed := c.verify(t, vm.Libfabric1, 1), verdict{report.Failed, report.CauseNode}
	c.wantCards(t, r, map[*vm.EFA]verdict{node.EFAs[0]: blamed, node.EFAs[1]: blamed})
	for _, n := range r.Nodes {
		if (verdict{n.Verdict, n.Cause} == blamed) != (n.Name == node.Name) {
			t.Errorf("%s is cut off, and %s is %s for %s", node.Name, n.Name, n.Verdict, n.Cause)
		}
	}
}

func (c cluster) verifyClosedGroup(t *testing.T) {
	want := map[*vm.EFA]verdict{}
	for _, node := range c.nodes {
		node.Drop(efacard.Silently)
		defer node.Drop(efacard.NoLoss)
		for _, card := range node.EFAs {
			want[card] = verdict{report.Unknown, report.CauseFabric}
		}
	}
	r := c.verify(t, vm.Libfabric1, 1, "--cordon")
	c.wantCards(t, r, want)
	if !slices.ContainsFunc(r.Findings, func(f finding.Finding) bool {
		return f.Code == "every-pair-fails" && strings.Contains(f.Message+f.Fix, "security group")
	}) {
		t.Error("no finding names the security group")
	}
	if len(r.Cordoned) > 0 {
		t.Errorf("it cordons %q", r.Cordoned)
	}
	for _, node := range c.nodes {
		c.waitForBothCards(t, node)
	}
}
