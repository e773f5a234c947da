package gate

import (
	"fmt"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/verify/report"
)

// nodeWith has a card for each word, which is a verdict and perhaps its cause.
func nodeWith(name, cards string) report.Node {
	node := report.Node{Name: name}
	for i, word := range strings.Fields(cards) {
		verdict, cause, _ := strings.Cut(word, "/")
		card := report.Card{Name: fmt.Sprint("pci-", i), Gbps: float64(100 - i)}
		card.Outcome = report.Outcome{Verdict: report.Verdict(verdict), Cause: report.Cause(cause), Message: "so says " + word}
		if node.Cards = append(node.Cards, card); i == 0 || card.Verdict.Rank() < node.Verdict.Rank() {
			node.Outcome = card.Outcome
		}
	}
	return node
}

func TestOnlyProofOpensANode(t *testing.T) {
	const sound = "passed passed"
	for _, c := range []struct {
		node, peer, finding string
		reason, says        string
		shuns               bool
	}{
		{node: sound, peer: sound, says: "verified against old, the slowest card at 99 Gb/s"},
		{node: sound, says: "verified against itself"},
		{node: sound + " not-tested/cordoned not-tested/held", peer: "passed failed/card", says: "verified against old"},
		{node: sound + " failed/card", peer: sound, reason: readiness.VerifyFailed, says: "pci-2 failed against old: so says failed/card"},
		{node: sound + " slow/slow", reason: readiness.VerifyFailed, says: "fabricwire cordon"},
		{node: sound + " not-tested/timeout", reason: readiness.VerifyNotRun, says: "pci-2: so says"},
		{node: "failed/node failed/node", peer: sound, reason: readiness.VerifyFailed, says: "the node failed against old"},
		{node: "cannot-tell/fabric", peer: "cannot-tell/fabric", finding: "every-pair-fails", reason: readiness.VerifyFabricFailed, says: "mend it"},
		{node: "cannot-tell/path", peer: "cannot-tell/path", reason: readiness.VerifyInconclusive, says: "may not be the node's"},
		{node: sound, peer: sound, finding: "path-fails", reason: readiness.VerifyInconclusive, says: "found path-fails"},
		{node: sound, peer: "failed/node", reason: readiness.VerifyInconclusive, says: "its peer old failed", shuns: true},
		{node: sound, peer: "not-tested/held", reason: readiness.VerifyInconclusive, says: "not-tested/held", shuns: true},
		{node: "not-tested/image", peer: "not-tested/image", reason: readiness.VerifyImageBroken, says: "not the node"},
		{node: "cannot-tell/check", reason: readiness.VerifyImageBroken, says: "fabricwire check"},
		{node: "passed not-tested/held", reason: readiness.Verifying, says: "until its cards are free"},
		{node: "passed not-tested/unavailable", reason: readiness.VerifyNotRun, says: "only 1 of its cards: pci-1"},
		{node: "", peer: sound, reason: readiness.VerifyNotRun, says: "only 0 of its cards"},
	} {
		found, peer := report.Report{Nodes: []report.Node{nodeWith("new", c.node)}}, ""
		if c.peer != "" {
			found.Nodes, peer = append(found.Nodes, nodeWith("old", c.peer)), "old"
		}
		if c.finding != "" {
			found.Findings = []finding.Finding{finding.New(finding.Error, c.finding, "it fails").WithFix("mend it")}
		}
		o := outcomeOf(found, "new", peer, 2)
		if o.Reason != c.reason || (o.verified == "") == (c.reason == "") || (o.peerFault != "") != c.shuns || !strings.Contains(o.verified+o.Cause+o.Fix, c.says) {
			t.Errorf("%s against %s: got %+v", c.node, c.peer, o)
		}
	}
}
