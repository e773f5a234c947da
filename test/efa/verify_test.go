package efa_test

import (
	"encoding/json"
	"errors"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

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

// verify runs the command on the whole cluster, and checks that it leaves nothing behind, and that each card that it passes has had data.
func (c cluster) verify(t *testing.T, stack vm.Stack, wantStatus int, flags ...string) (r report.Report) {
	t.Helper()
	before := map[*vm.EFA]int64{}
	for _, node := range c.nodes {
		c.waitForBothCards(t, node)
		for _, card := range node.EFAs {
			before[card] = card.Counter(t, "rx_bytes")
		}
	}
	namespace := c.Namespace(t)
	cmd := vm.Verify(t, c.Lab, namespace, stack, append(flags, "--output=json")...)
	cmd.Stderr = t.Output()
	start := time.Now()
	out, err := cmd.Output()
	t.Logf("verify took %.0f s", time.Since(start).Seconds())
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		testkit.Must(t, err)
	}
	testkit.Must(t, json.Unmarshal(out, &r))
	testkit.Must(t, r.Print(t.Output()))
	if status := cmd.ProcessState.ExitCode(); status != wantStatus {
		t.Errorf("it exits %d, want %d", status, wantStatus)
	}
	// On a busy host, a guest can take longer to end a pod than verify waits, which it then says.
	left := c.Kubectl(t, "get", "pods,resourceclaims,jobs", "--namespace", namespace, "--output=name")
	if left != "" && messageOf(r, "not-yet-removed") == "" {
		t.Errorf("it leaves behind:\n%s", left)
	}
	c.WaitFor(t, "its objects to go", func() error {
		if left := c.Kubectl(t, "get", "pods,resourceclaims,jobs", "--namespace", namespace, "--output=name"); left != "" {
			return errors.New(left)
		}
		return nil
	})
	reported := cardsOf(r)
	for _, node := range c.nodes {
		for _, card := range node.EFAs {
			name, received := cardName(node, card), card.Counter(t, "rx_bytes")-before[card]
			if said := reported[name]; said.Verdict == report.Passed && (received < 1<<20 || said.Gbps <= 0 || said.LatencyMicros <= 0) {
				t.Errorf("%s has received %d bytes, and the report has %+v", name, received, said)
			}
		}
	}
	return r
}

// messageOf returns that of a report's finding, or "" if it has none with the code.
func messageOf(r report.Report, code string) string {
	for _, f := range r.Findings {
		if f.Code == code {
			return f.Message
		}
	}
	return ""
}

// cardsOf returns a report's cards by their cardName.
func cardsOf(r report.Report) map[string]report.Card {
	cards := map[string]report.Card{}
	for _, node := range r.Nodes {
		for _, card := range node.Cards {
			cards[node.Name+"/"+card.Name] = card
		}
	}
	return cards
}

func cardName(node *vm.Node, card *vm.EFA) string { return node.Name + "/" + card.Name() }

// wantCards compares the verdicts of all cards. Those that are not in want must have passed.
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
	for name, card := range cardsOf(r) {
		got[name] = verdict{card.Verdict, card.Cause}
	}
	if diff := cmp.Diff(wanted, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func (c cluster) verifySound(t *testing.T) {
	defer vm.Pace(c.nodes)()
	c.wantCards(t, c.verify(t, vm.Libfabric2, 0), nil)
}

// verifyCorruptingCard is the find that waits out no time-out, so it is quick, and holds however busy the host is.
func (c cluster) verifyCorruptingCard(t *testing.T) {
	node, card := c.nodes[1], c.nodes[1].EFAs[0]
	card.Corrupt(true)
	defer card.Corrupt(false)
	c.findAndAvoid(t, node, card, "the data arrived corrupt")
}

func (c cluster) verifySilentCard(t *testing.T) {
	node, card := c.nodes[0], c.nodes[0].EFAs[0]
	card.Drop(efacard.Silently)
	defer card.Drop(efacard.NoLoss)
	c.findAndAvoid(t, node, card, "no answer", vm.SilenceTimeout)
}

// findAndAvoid is for a broken card that the scheduler would choose first, so that the job runs only if the cordon holds.
func (c cluster) findAndAvoid(t *testing.T, node *vm.Node, card *vm.EFA, why string, flags ...string) {
	defer func() {
		for _, node := range c.nodes {
			c.Command(t, c.Kit.Fabricwire, "uncordon", node.Name)
		}
	}()
	unpace := vm.Pace(c.nodes)
	r := c.verify(t, vm.Libfabric1, 1, append(flags, "--cordon")...)
	unpace()
	c.wantCards(t, r, map[*vm.EFA]verdict{card: {report.Failed, report.CauseCard}})
	wantText(t, cardsOf(r)[cardName(node, card)].Message, why)
	if !slices.Equal(r.Cordoned, []string{cardName(node, card)}) {
		t.Fatalf("it cordons %q", r.Cordoned)
	}
	c.Node(t, node.Name).WaitForOffer(t, lab.Offer{Claims: 1, Limits: 1})
	t.Run("MPI by claim on the other cards", func(t *testing.T) { c.mpi(t, vm.Libfabric1, vm.ByClaim) })
}

func (c cluster) verifySlowCard(t *testing.T) {
	defer vm.Pace(c.nodes)()
	card := c.nodes[0].EFAs[1]
	card.Slow(3 * vm.PacketTime)
	c.wantCards(t, c.verify(t, vm.Libfabric1, 1), map[*vm.EFA]verdict{card: {report.Slow, report.CauseSlow}})
}

// verifyNodeCutOff needs no Pace, since only one pair works.
func (c cluster) verifyNodeCutOff(t *testing.T) {
	node := c.nodes[1]
	node.Drop(efacard.Silently)
	defer node.Drop(efacard.NoLoss)
	r, blamed := c.verify(t, vm.Libfabric1, 1, "--pair-timeout=1m"), verdict{report.Failed, report.CauseNode}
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
	// No pair works, so the default time-out cannot be too short.
	r := c.verify(t, vm.Libfabric1, 1, "--cordon", "--pair-timeout=20s")
	c.wantCards(t, r, want)
	wantText(t, messageOf(r, "every-pair-fails"), "security group")
	if len(r.Cordoned) > 0 {
		t.Errorf("it cordons %q", r.Cordoned)
	}
	for _, node := range c.nodes {
		c.waitForBothCards(t, node)
	}
}
