package verify

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/output/natural"
	"github.com/fabricwire/fabricwire/internal/output/text"
	"github.com/fabricwire/fabricwire/internal/verify/plan"
	"github.com/fabricwire/fabricwire/internal/verify/report"
)

// conclude puts the judgement into words.
func (x *exerciser) conclude(j plan.Judgement) {
	zones, working, isolated := map[string]bool{}, map[*site]bool{}, map[*site]bool{}
	for i, v := range j.Cards {
		if v.Best != nil {
			working[x.members[i].site] = true
		}
	}
	for i, v := range j.Cards {
		m := x.members[i]
		card := m.card()
		card.Outcome = x.outcome(i, v, working[m.site])
		if v.Best != nil {
			card.Gbps, card.LatencyMicros = report.Round(v.Best.Gbps), report.Round(v.Best.Micros)
		}
		if card.Cause == report.CauseFabric && !isolated[m.site] {
			isolated[m.site] = true
			x.notes.add(x.fabricFinding(m, v), m.site.Name)
		}
		if m.kind() == device.EFA && m.site.Zone != "" {
			zones[m.site.Zone] = true
		}
	}
	if len(zones) > 1 {
		x.notes.add(finding.New(finding.Warning, "several-zones", "the nodes are in different zones (%s), between which EFA carries nothing; each zone was tested by itself",
			text.Some(slices.Sorted(maps.Keys(zones)), 6)).WithFix("Keep each job in one zone, with a node selector or a pod affinity on topology.kubernetes.io/zone."), "")
	}
	if len(j.Broken) > 0 {
		x.notes.add(finding.New(finding.Error, "path-fails", "the network fails between cards that pass with others, in %s", x.examples(j.Broken)).
			WithFix("Compare those nodes' security groups and subnets, or the switches between them."), "")
	}
	if len(j.Glitches) > 0 {
		x.notes.add(finding.New(finding.Warning, "pair-unsteady", "cards that pass with others were slow or failed once, in %s", x.examples(j.Glitches)).
			WithFix("Run verify again on those nodes. If that recurs, look for congestion or a marginal link."), "")
	}
}

func (x *exerciser) examples(results []*plan.Result) string {
	r := results[0]
	return fmt.Sprintf("%s, such as %s with %s (%s)", text.Count(len(results), "pair"), x.members[r.A], x.members[r.B], whatHappened(r))
}

func whatHappened(r *plan.Result) string { return cmp.Or(r.Failure, report.Figure(r.Gbps)+" Gb/s") }

// outcome blames no card of a container that has an error of its own, unless data has moved through another.
func (x *exerciser) outcome(card int, v plan.Verdict, containerWorks bool) report.Outcome {
	s := x.members[card].site
	switch {
	case v.State == plan.Sound:
		message := map[plan.Reach]string{plan.Itself: "passed only with itself", plan.OwnNode: "passed only with its own node's cards"}[v.Reach]
		return report.Outcome{Verdict: report.Passed, Message: message}
	case x.lost[s] != "": // a pod that is ended takes its programs with it, which looks like a failure of its cards
		return untested(report.CausePod, x.lost[s])
	case v.State == plan.Untested:
		return untested(report.CauseTimeout, "the run ended before it had a partner")
	case s.checkError != "" && !containerWorks:
		return report.Outcome{Verdict: report.Unknown, Cause: report.CauseCheck, Message: "fails in a container in which fabricwire check finds " + s.checkError}
	case v.State != plan.Bad && v.State != plan.Slow && slices.ContainsFunc(v.Against, func(r *plan.Result) bool { return r.Starved }):
		return report.Outcome{Verdict: report.Unknown, Cause: report.CauseBusy, Message: "other work or a hypervisor may have held the test up; try again on idle nodes, or raise --pair-timeout"}
	case v.State == plan.Isolated:
		return report.Outcome{Verdict: report.Unknown, Cause: report.CauseFabric, Message: "every pair fails"}
	}
	var partners []string
	for _, r := range v.Against {
		name := x.members[r.Other(card)].String()
		if r.A == r.B {
			name = "itself"
		}
		if !slices.Contains(partners, name) {
			partners = append(partners, name)
		}
	}
	with := " with " + text.Some(partners, 2)
	switch v.State {
	case plan.Slow:
		return report.Outcome{Verdict: report.Slow, Cause: report.CauseSlow, Message: x.shortfall(v) + "," + with}
	case plan.Bad:
		return report.Outcome{Verdict: report.Failed, Cause: report.CauseCard, Message: v.Against[0].Failure + "," + with}
	default:
		return report.Outcome{Verdict: report.Unknown, Cause: report.CausePath,
			Message: whatHappened(v.Against[0]) + "," + with + "; no good partner tells whose fault that is"}
	}
}

func (x *exerciser) shortfall(v plan.Verdict) string {
	speed := "at best " + report.Figure(v.Best.Gbps) + " Gb/s"
	switch {
	case v.Best.Gbps < x.MinGbps:
		return fmt.Sprintf("%s, below --min-gbps %g", speed, x.MinGbps)
	case v.Median > 0:
		return fmt.Sprintf("%s, where its peers' median is %s", speed, report.Figure(v.Median))
	}
	return speed
}

// ownFailures are the words of those that no network causes: a program that does not start, or whose traffic the cards do not confirm.
var ownFailures = []string{"fork/exec", "exit status 126", "exit status 127", "signal: ", "gave no result", "the counters of"}

func (x *exerciser) fabricFinding(m member, v plan.Verdict) finding.Finding {
	first := v.Against[0]
	f := finding.New(finding.Error, "every-pair-fails", "every pair fails (%s)", whatHappened(first))
	switch {
	case first.Failure == "":
		f.Message = fmt.Sprintf("every pair is slower than --min-gbps %g, such as one at %s", x.MinGbps, whatHappened(first))
		return f.WithFix("Take the floor from a run on sound nodes: one pair of these programs does not fill a link.")
	case strings.Contains(first.Failure, "fi_getinfo"):
		return f.WithFix("The image's libfabric does not find the cards. Try `fi_info -p efa` in it.")
	case slices.ContainsFunc(ownFailures, func(words string) bool { return strings.Contains(first.Failure, words) }):
		return f.WithFix("That is the test program's failure, not the network's. Try an image built from the target verify of fabricwire's Dockerfile.")
	case m.kind() == device.EFA:
		f.Message += ", so probably the security group does not allow all traffic to and from itself"
		return f.WithFix("aws ec2 describe-security-groups --group-ids GROUP | fabricwire doctor --security-groups -")
	case m.kind() == device.InfiniBand:
		return f.WithFix("Check the subnet manager, and that the nodes share their default partition.")
	default:
		return f.WithFix("Check that the cards' addresses reach each other, with equal MTUs. For pods that need a network of their own, give --annotation.")
	}
}

// report gives each node the outcome of its worst card.
func (r *run) report(rounds int) *report.Report {
	result := &report.Report{Rounds: rounds, Nodes: make([]report.Node, 0, len(r.sites))}
	for _, s := range r.sites {
		if s.Verdict == "" && slices.ContainsFunc(s.Cards, func(c report.Card) bool { return c.Verdict == "" }) {
			s.skip(untested(report.CauseTimeout, "the run ended before its pod was ready"))
		}
		slices.SortFunc(s.Cards, func(a, b report.Card) int {
			return cmp.Or(cmp.Compare(a.Pool, b.Pool), a.Rail-b.Rail, natural.Compare(a.Name, b.Name))
		})
		if s.Verdict == "" {
			s.Outcome = summarize(s.Cards)
		}
		if s.Cards == nil {
			s.Cards = []report.Card{}
		}
		result.Nodes = append(result.Nodes, s.Node)
	}
	slices.SortFunc(result.Nodes, func(a, b report.Node) int {
		return cmp.Or(a.Verdict.Rank()-b.Verdict.Rank(), natural.Compare(a.Name, b.Name))
	})
	if tally := result.Tally(); tally[report.Passed]+tally[report.Failed]+tally[report.Slow]+tally[report.Unknown] == 0 && !finding.AnyError(r.notes.findings()) {
		r.notes.add(finding.New(finding.Error, "nothing-tested", "none of the nodes has a free card").WithFix("fabricwire status shows the nodes' cards, and how many are held."), "")
	}
	result.Findings = r.notes.findings()
	return result
}

// summarize also changes the cause of cards that have all failed to their node.
func summarize(cards []report.Card) report.Outcome {
	if len(cards) == 0 {
		return untested(report.CausePod, "the test pod has no card")
	}
	worst := slices.MinFunc(cards, func(a, b report.Card) int { return a.Verdict.Rank() - b.Verdict.Rank() })
	tested, alike := 0, 0
	for _, card := range cards {
		if card.Verdict != report.NotTested {
			tested++
		}
		if card.Verdict == worst.Verdict {
			alike++
		}
	}
	outcome := worst.Outcome
	switch {
	case !worst.Verdict.Bad():
	case alike < tested || tested == 1:
		outcome.Message = fmt.Sprintf("%d of %s %s; %s: %s", alike, text.Count(tested, "card"), worst.Verdict, worst.Name, worst.Message)
	default:
		outcome.Cause, outcome.Message = report.CauseNode, "every tested card, such as "+worst.Name+": "+worst.Message
		for i := range cards {
			if cards[i].Verdict == worst.Verdict {
				cards[i].Cause = report.CauseNode
			}
		}
	}
	return outcome
}
