package readiness

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/node/report"
)

// splitDegraded sets apart the report of a degraded link, unless the slices show that the node withholds such a card.
// By default the card stays on offer, so the report must not explain a shortage, nor cut short the grace of a restart.
func splitDegraded(reports []report.Report, cards count) (faults []report.Report, degraded report.Report) {
	i := slices.IndexFunc(reports, func(r report.Report) bool { return r.Code == health.LinkDegraded })
	if i < 0 || slices.ContainsFunc(cards.faults, func(f Fault) bool { return f.Code == health.LinkDegraded }) {
		return reports, degraded
	}
	degraded = reports[i]
	return slices.Delete(reports, i, i+1), degraded
}

// withDegraded adds the degraded links to a verdict's cause. The report has more to say than the slices, but comes later.
func (v Verdict) withDegraded(degraded report.Report, node NodeSummary, cards count) Verdict {
	switch {
	case v.Passing, v.Reason == InvalidExpectation:
		return v
	case degraded.Code == "" && len(cards.degraded) > 0:
		return v.also(describe(cards.degraded), doctorFix)
	case degraded.Code == "":
		return v
	}
	fix := cmp.Or(degraded.Fix, doctorFix)
	// Where withheld cards are in no slice, the report is the only sign of why one is missing.
	mayBeWithheld := len(cards.degraded) == 0 && (node.BeforeDeviceTaints || cards.byKubelet)
	if mayBeWithheld && (v.Reason == TooFewDevices || v.Reason == UnhealthyDevices) {
		v.Reason, v.Fix = report.Reason(degraded.Code), fix
	}
	return v.also(degraded.Code+": "+strings.TrimSuffix(degraded.Message, "."), fix)
}
