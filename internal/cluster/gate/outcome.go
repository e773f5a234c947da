package gate

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/output/text"
	"github.com/fabricwire/fabricwire/internal/verify/report"
)

// quoteLimit is the most bytes of a message that go into a condition.
const quoteLimit = 500

// outcome is what a test means for a new node.
type outcome struct {
	// verified says how the node passed. If it did not, the Holdup says why.
	verified string
	readiness.Holdup
	// carried is true if some card of the node carried data, and outright if all were tried and none did.
	carried, outright bool
	// peerFault says why the peer is no use to other nodes either.
	peerFault string
}

func notRun(err error) outcome {
	return outcome{Holdup: readiness.Holdup{Reason: readiness.VerifyNotRun, Cause: "its test with real traffic could not be run: " + quote(err.Error())}}
}

func quote(message string) string { return strings.TrimSuffix(text.Clip(message, quoteLimit), ".") }

// side is one node's part of a report.
type side struct{ report.Node }

func sideOf(found report.Report, name string) side {
	if i := slices.IndexFunc(found.Nodes, func(n report.Node) bool { return n.Name == name }); i >= 0 {
		return side{found.Nodes[i]}
	}
	return side{report.Node{Name: name, Outcome: report.Outcome{Message: "it took no part"}}}
}

func (s side) with(verdicts ...report.Verdict) []report.Card {
	return slices.DeleteFunc(slices.Clone(s.Cards), func(c report.Card) bool { return !slices.Contains(verdicts, c.Verdict) })
}

// because returns the first message with one of these causes, the node's own or a card's, or "" if none has one.
func (s side) because(causes ...report.Cause) string {
	if slices.Contains(causes, s.Cause) {
		return quote(cmp.Or(s.Message, string(s.Cause)))
	}
	for _, card := range s.Cards {
		if slices.Contains(causes, card.Cause) {
			return card.Name + ": " + quote(cmp.Or(card.Message, string(card.Cause)))
		}
	}
	return ""
}

// outcomeOf lets a node pass if no card failed, as many passed as it is expected to have, and they did so against the peer.
func outcomeOf(found report.Report, name, peerName string, expected int) outcome {
	node, peer := sideOf(found, name), sideOf(found, peerName)
	passed, against := node.with(report.Passed), "against "+cmp.Or(peerName, "itself")
	var problem finding.Finding
	if i := slices.IndexFunc(found.Findings, func(f finding.Finding) bool { return f.Severity == finding.Error }); i >= 0 {
		problem = found.Findings[i]
	}
	o := outcome{carried: len(passed) > 0, outright: len(passed) == 0 && len(node.with(report.Failed, report.Slow, report.Unknown)) > 0}
	o.Holdup = failureOf(node, against, quote(problem.Fix))
	// Where nothing tells which end is at fault, the peer must not be dropped: the node would then pass against itself.
	if peerName != "" && len(peer.with(report.Passed)) == 0 && (o.Reason == "" && o.carried || peer.Verdict.Bad()) {
		o.peerFault = quote(cmp.Or(peer.Message, string(peer.Verdict)))
	}
	switch held := node.because(report.CauseHeld); {
	case o.Reason != "":
	case len(passed) < expected && held != "":
		o.Reason, o.Cause = readiness.Verifying, "its test with real traffic waits until its cards are free: "+held
	case len(passed) < expected:
		o.Reason, o.Cause = readiness.VerifyNotRun, fmt.Sprintf("real traffic could be sent through only %d of its cards: %s", len(passed),
			cmp.Or(node.because(report.CauseUnavailable, report.CauseUnhealthy, report.CauseCordoned), quote(node.Message), "the rest were not found"))
	case o.peerFault != "":
		o.Reason, o.Cause = readiness.VerifyInconclusive, "its peer "+peerName+" failed, so it will be tested without that: "+o.peerFault
	case problem.Code != "":
		o.Reason, o.Cause, o.Fix = readiness.VerifyInconclusive, "its test "+against+" found "+problem.Code+": "+quote(problem.Message), quote(problem.Fix)
	default:
		slowest := slices.MinFunc(passed, func(a, b report.Card) int { return cmp.Compare(a.Gbps, b.Gbps) })
		o.verified = fmt.Sprintf("verified %s, the slowest card at %s Gb/s", against, report.Figure(slowest.Gbps))
	}
	return o
}

// failureOf has no Reason if no card has failed, nor was kept from its test by a fault. advice is that of the report.
func failureOf(node side, against, advice string) readiness.Holdup {
	holdup := func(reason, cause, fix string) readiness.Holdup {
		return readiness.Holdup{Reason: reason, Cause: cause, Fix: fix}
	}
	byHand := "see the whole result with fabricwire verify " + node.Name + " and some other nodes"
	if why := node.because(report.CauseImage); why != "" {
		return holdup(readiness.VerifyImageBroken, "the image for its test is at fault, not the node: "+why,
			"set controller.verify.image to an image that can be pulled and has the test's programs")
	}
	if why := node.because(report.CauseCheck); why != "" {
		return holdup(readiness.VerifyImageBroken, "no traffic passed "+against+", and fabricwire check finds an error in the test's container: "+why, cmp.Or(advice, byHand))
	}
	if why := node.because(report.CauseFabric); why != "" {
		return holdup(readiness.VerifyFabricFailed, "no traffic passed "+against+": "+why, cmp.Or(advice, byHand))
	}
	if why := node.because(report.CauseNode); why != "" {
		return holdup(readiness.VerifyFailed, "the node failed "+against+": "+why, cmp.Or(advice, "check the node's security group and cabling, or replace it"))
	}
	if bad := node.with(report.Failed, report.Slow); len(bad) > 0 {
		var names []string
		for _, card := range bad {
			names = append(names, card.Name)
		}
		return holdup(readiness.VerifyFailed, text.Some(names, 3)+" failed "+against+": "+quote(bad[0].Message),
			"repair or replace the node; to open it without those cards, run fabricwire cordon for them and lower its expected devices")
	}
	if doubtful := node.with(report.Unknown); len(doubtful) > 0 {
		return holdup(readiness.VerifyInconclusive, "traffic failed "+against+", but the fault may not be the node's: "+quote(doubtful[0].Message), cmp.Or(advice, byHand))
	}
	if why := node.because(report.CausePod, report.CauseTimeout); why != "" {
		return holdup(readiness.VerifyNotRun, "its test with real traffic could not be run: "+why, "")
	}
	return readiness.Holdup{}
}

var trafficFailed = regexp.MustCompile(`(?:failed|no traffic passed) against ([\w.-]+)`)

// failedAgainstPeer reads the words of failureOf, since the condition is all that the next leader has.
func failedAgainstPeer(h readiness.Holdup) bool {
	m := trafficFailed.FindStringSubmatch(h.Cause)
	return m != nil && m[1] != "itself" && h.Reason != readiness.VerifyImageBroken
}

// fleetWide stops blaming a node once others have failed alike.
func fleetWide(h readiness.Holdup) readiness.Holdup {
	return readiness.Holdup{
		Reason: readiness.VerifyFabricFailed,
		Cause:  fmt.Sprintf("no card has passed on the last %d or more new nodes, so the fault is probably not this one's: %s", fleetSize, h.Cause),
		Fix:    "check what the new nodes have in common, such as their security group, subnet and image, and controller.verify.minGbps",
	}
}
