// Package report is the result of verify, as a table and as JSON.
package report

import (
	"slices"

	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// Verdict is the outcome for a card or a node.
type Verdict string

// The verdicts.
const (
	Failed Verdict = "failed"
	Slow   Verdict = "slow"
	// Unknown is for failures whose evidence does not tell whose they are.
	Unknown   Verdict = "cannot-tell"
	Passed    Verdict = "passed"
	NotTested Verdict = "not-tested"
)

// Cause says why a card or a node has not passed.
type Cause string

// The causes of failures.
const (
	CauseCard Cause = "card"
	// CauseNode is for a node all of whose cards fail.
	CauseNode Cause = "node"
	CauseSlow Cause = "slow"
	// CauseFabric is for a fabric in which every pair fails.
	CauseFabric Cause = "fabric"
	// CausePath is for a failure that may be either end's, or that of the network between them.
	CausePath Cause = "path"
	// CauseCheck is for failures in a container in which fabricwire check finds an error.
	CauseCheck Cause = "check"
	// CauseBusy is for failures of programs that other work, or a hypervisor, may have kept from the processors.
	CauseBusy Cause = "busy"
)

// The causes for which something is not tested.
const (
	// CauseImage is for an image that cannot be pulled, or lacks a program.
	CauseImage Cause = "image"
	// CausePod is for a pod that did not start, or went away.
	CausePod       Cause = "pod"
	CauseTimeout   Cause = "timeout"
	CauseHeld      Cause = "held"
	CauseCordoned  Cause = "cordoned"
	CauseUnhealthy Cause = "unhealthy"
	// CauseUnavailable is for a node that is down, full or without cards, and a card that no pod can get or no program test.
	CauseUnavailable Cause = "unavailable"
)

// Outcome is a verdict with its reason.
type Outcome struct {
	Verdict Verdict `json:"verdict"`
	Cause   Cause   `json:"cause,omitempty"`
	Message string  `json:"message,omitempty"`
}

// Report is the result of one run.
type Report struct {
	Rounds   int               `json:"rounds"`
	Findings []finding.Finding `json:"findings"`
	// Cordoned has NODE/CARD for each card that the run has cordoned.
	Cordoned []string `json:"cordoned,omitempty"`
	// Nodes come with the worst first.
	Nodes []Node `json:"nodes"`
}

// Node is the outcome for a node, which is that of its worst tested card.
type Node struct {
	Name string `json:"name"`
	Zone string `json:"zone,omitempty"`
	// Peer is true for a node that took part only as a partner for others.
	Peer bool `json:"peer,omitempty"`
	Outcome
	Cards []Card `json:"cards"`
}

// Card is the outcome for a card.
type Card struct {
	Name   string `json:"name"`
	IBName string `json:"ibName,omitempty"`
	Pool   string `json:"pool,omitempty"`
	// Rail is the card's index in its pool, or NoRail.
	Rail int `json:"rail"`
	Outcome
	// Gbps and LatencyMicros are those of its best pair.
	Gbps          float64 `json:"gbps,omitempty"`
	LatencyMicros float64 `json:"latencyMicros,omitempty"`
}

// NoRail is that of a card of which only the name is known.
const NoRail = -1

// Bad reports whether the fault is proven to be the card's or the node's own.
func (v Verdict) Bad() bool { return v == Failed || v == Slow }

// Rank orders verdicts, the worst first.
func (v Verdict) Rank() int {
	return slices.Index([]Verdict{Failed, Slow, Unknown, Passed, NotTested}, v)
}

// Tally counts the cards of each verdict.
func (r *Report) Tally() map[Verdict]int {
	tally := map[Verdict]int{}
	for _, node := range r.Nodes {
		for _, card := range node.Cards {
			tally[card.Verdict]++
		}
	}
	return tally
}

// Failed reports whether anything failed, or nothing was tested.
func (r *Report) Failed() bool {
	tally := r.Tally()
	return tally[Failed]+tally[Slow]+tally[Unknown] > 0 || tally[Passed] == 0 || finding.AnyError(r.Findings)
}
