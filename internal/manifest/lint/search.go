package lint

import (
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/manifest/claim"
	"github.com/fabricwire/fabricwire/internal/manifest/source"
	"github.com/fabricwire/fabricwire/internal/manifest/workload"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

var slowClaim = newRule("slow-claim", finding.Error, "pick each device by its index, as `fabricwire template` and `fabricwire migrate` do")

// A search is the devices that the scheduler is free to choose: all of them, and those of the largest request.
type search struct {
	total, largest int64
	constrained    bool
}

// choiceOf returns a key that is equal for alternatives which choose among the same devices.
func choiceOf(alternative *source.Node) string {
	parts := []string{alternative.Text("deviceClassName")}
	for _, selector := range alternative.Items("selectors") {
		parts = append(parts, selector.Text("cel", "expression"))
	}
	return strings.Join(parts, "\x00")
}

func isPick(selector *source.Node) bool { return claim.IsPick(selector.Text("cel", "expression")) }

// searchOf takes a request for one device to be for a particular one if it picks by index, or has selectors that no
// other request has. The chart's admission policy does so too.
func (l *linter) searchOf(c *workload.Claim) search {
	if s, known := l.searches[c]; known {
		return s
	}
	s := search{constrained: len(c.Devices.Items("constraints")) > 0}
	requests, sameChoice := c.Devices.Items("requests"), map[string]int{}
	for _, request := range requests {
		if request.Get("firstAvailable") == nil {
			sameChoice[choiceOf(workload.Alternatives(request)[0])]++
		}
	}
	for _, request := range requests {
		var most int64
		for _, alternative := range workload.Alternatives(request) {
			count, _ := alternative.Get("count").Int()
			count = min(max(count, 1), 1<<31)
			selectors := alternative.Items("selectors")
			picks := count == 1 && len(selectors) > 0 && (sameChoice[choiceOf(alternative)] <= 1 || slices.ContainsFunc(selectors, isPick))
			if !picks && !isAll(alternative) && l.catalog.Class(alternative.Text("deviceClassName")) != (workload.Class{}) {
				most = max(most, count)
			}
		}
		s.total, s.largest = s.total+most, max(s.largest, most)
	}
	l.searches[c] = s
	return s
}

// checkJointSearch adds up a pod's claims, since the scheduler allocates them in one search.
func (l *linter) checkJointSearch(pod *workload.Pod) {
	joint := search{constrained: true}
	for _, item := range pod.Spec.Items("resourceClaims") {
		c := l.catalog.Resolve(pod, item)
		if c == nil {
			continue
		}
		s := l.searchOf(c)
		if s.total > claim.QuickCount {
			return // The claim has a finding of its own.
		}
		joint.total += s.total
		joint.constrained = joint.constrained && (s.constrained || s.total == 0)
	}
	if list := pod.Spec.Get("resourceClaims"); list != nil {
		l.reportSlow(joint, list.Line, "with all its claims, "+pod.Owner.String())
	}
}

func (l *linter) reportSlow(s search, line int, subject string) {
	if s.total <= claim.QuickCount {
		return
	}
	r := slowClaim
	if s.constrained && s.largest <= claim.QuickCount {
		r = r.as(finding.Warning) // Constraints may cut the search short.
	}
	l.report(r, line, "%s leaves the scheduler to choose %d devices; above %d, a node that is a few short can stall it for 10 s at each try",
		subject, s.total, claim.QuickCount)
}
