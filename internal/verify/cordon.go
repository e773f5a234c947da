package verify

import (
	"context"
	"time"

	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/fabricwire/fabricwire/internal/api/cordon"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/output/text"
	"github.com/fabricwire/fabricwire/internal/verify/report"
)

// Cordon takes out the cards that a report has found bad, and records in it what was done. If most
// cards have not passed, the fault is more likely the test's or the network's, and it takes out none.
func Cordon(ctx context.Context, nodes typedcorev1.NodeInterface, result *report.Report) {
	tally := result.Tally()
	if failed := tally[report.Failed] + tally[report.Slow] + tally[report.Unknown]; failed > tally[report.Passed] {
		result.Findings = append(result.Findings,
			finding.New(finding.Error, "cordon-refused", "nothing was cordoned, since %d of the %d tested cards did not pass", failed, failed+tally[report.Passed]).
				WithFix("Look for a cause that they share. To take a card out anyway: fabricwire cordon NODE CARD --reason TEXT"))
		return
	}
	var failures notes
	today := time.Now().UTC().Format(time.DateOnly)
	for _, node := range result.Nodes {
		bad := cordon.Set{Devices: map[string]string{}}
		for _, card := range node.Cards {
			if card.Verdict.Bad() {
				bad.Devices[card.Name] = text.Clip("fabricwire verify, "+today+": "+string(card.Verdict)+": "+card.Message, cordon.MaxReason)
			}
		}
		if bad.Empty() {
			continue
		}
		writeCtx, cancel := context.WithTimeout(ctx, answerTimeout)
		_, err := cordon.Add(writeCtx, nodes, node.Name, bad)
		cancel()
		if err != nil {
			failures.add(finding.New(finding.Error, "cordon-failed", "%v", err).WithFix("It takes the right to patch nodes. Then: fabricwire cordon NODE CARD --reason TEXT"), node.Name)
			continue
		}
		for _, name := range bad.Names() {
			result.Cordoned = append(result.Cordoned, node.Name+"/"+name)
		}
	}
	result.Findings = append(result.Findings, failures.findings()...)
}
