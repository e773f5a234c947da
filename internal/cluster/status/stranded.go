package status

import (
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
)

// holdersOn names the claims, and the pods with limits, that have any of the node's devices.
func (inv *inventory) holdersOn(node string) (holders []string) {
	for _, held := range inv.claims[node] {
		holders = append(holders, held.claim)
	}
	for _, held := range inv.limits[node] {
		holders = append(holders, held.pods...)
	}
	return holders
}

// mayStrandLimits is true for a node that once served limits, and now has neither a plugin nor cards to offer.
func mayStrandLimits(facts readiness.Facts) bool {
	return facts.Node.ListsResource && facts.Node.Allocatable == 0 && len(facts.Slices) == 0 && facts.LacksPlugin()
}

// stranded says what is wrong with a node whose holders have lost their plugin. The cause is empty for any other.
func (inv *inventory) stranded(facts readiness.Facts) (cause, fix string) {
	holders, claims := inv.holdersOn(facts.Node.Name), inv.claims[facts.Node.Name]
	if len(holders) == 0 || !facts.LacksPlugin() {
		return "", ""
	}
	// Beside a DaemonSet, a slice is only what the kubelet has not yet removed.
	runsOutsideAPod := len(facts.Slices) > 0 && len(facts.DaemonSets) == 0
	servedByAnother := len(claims) == 0 && facts.Node.Allocatable > 0
	if runsOutsideAPod || servedByAnother {
		return "", ""
	}
	cause, fix = facts.WhyNoPlugin()
	if len(claims) > 0 {
		fix += "; until then, pods that hold claims stay Terminating when they are deleted"
	}
	return "its devices are " + heldBy(holders) + ", but " + cause, fix
}
