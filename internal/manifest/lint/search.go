package lint

import (
	"github.com/fabricwire/fabricwire/internal/manifest/claim"
	"github.com/fabricwire/fabricwire/internal/manifest/workload"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

var slowClaim = newRule("slow-claim", finding.Error, "pick each device by its index, as `fabricwire template` and `fabricwire migrate` do")

// A search is the devices that the scheduler is free to choose: all of them, and those of the largest request.
type search struct {
	total, largest int64
	constrained    bool
}

// searchOf takes a request for one device with a selector to be for a particular one, as the chart's admission policy does.
func (l *linter) searchOf(c *workload.Claim) search {
	if s, known := l.searches[c]; known {
		return s
	}
	s := search{constrained: len(c.Devices.Items("constraints")) > 0}
	for _, request := range c.Devices.Items("requests") {
		var most int64
		for _, alternative := range workload.Alternatives(request) {
			count, _ := alternative.Get("count").Int()
			count = min(max(count, 1), 1<<31)
			picks := count == 1 && len(alternative.Items("selectors")) > 0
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
