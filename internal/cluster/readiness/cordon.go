package readiness

import (
	"maps"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/api/cordon"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// A node is judged as if its cordoned cards were on offer, and they are taken out afterwards.
// That tells a node which would be ready but for a cordon from one that has lost a card.

// cordonedCards lists the cordons that may name a card. Neuron devices count for nothing here.
func cordonedCards(cordons cordon.Set) []string {
	return slices.DeleteFunc(cordons.Names(), func(name string) bool { return strings.HasPrefix(name, "neuron-") })
}

// isCordoned goes by the Node and by the slice, since each can be the first to show a change.
func (s Slice) isCordoned(node NodeSummary, card string) bool {
	return node.Cordons.Reason(card) != "" || slices.Contains(s.Cordoned, card)
}

// noteCordonsInSlices also counts the cards that a cluster without device taints has left out for their cordons.
func (c *count) noteCordonsInSlices(node NodeSummary, pool []Slice) {
	absent := cordonedCards(node.Cordons)
	for _, s := range pool {
		if node.Cordons.Empty() && len(s.Cordoned) == 0 {
			continue
		}
		for _, card := range s.HealthyNames {
			if s.isCordoned(node, card.Value()) {
				c.cordoned++
			}
			absent = slices.DeleteFunc(absent, func(name string) bool { return name == card.Value() })
		}
		for _, fault := range s.Faults {
			absent = slices.DeleteFunc(absent, func(name string) bool { return name == fault.Device })
		}
	}
	if !node.BeforeDeviceTaints {
		c.strays = absent
		return
	}
	c.unseen = len(absent)
	c.cordoned, c.healthy, c.published = c.cordoned+c.unseen, c.healthy+c.unseen, c.published+c.unseen
}

// noteCordonsByKubelet has no names to go by. A cordoned card leaves allocatable, unless a pod still holds it.
func (c *count) noteCordonsByKubelet(node NodeSummary) {
	cordoned := min(len(cordonedCards(node.Cordons)), c.published)
	if node.Cordons.Node != "" {
		cordoned = c.published
	}
	// Nothing is allocatable while the plugin is away, and that must still show.
	if c.healthy > 0 || cordoned == c.published {
		c.cordoned, c.healthy = cordoned, min(c.healthy+cordoned, c.published)
	}
}

// withCordons takes the cordoned cards out of a verdict.
func (v Verdict) withCordons(node NodeSummary, cards count) Verdict {
	causes := describeCordons(node.Cordons, cards.strays)
	if causes == "" && cards.cordoned == 0 {
		return v
	}
	// Without device taints, a node that is cordoned whole looks like one without cards.
	hidden := node.Cordons.Node != "" && node.BeforeDeviceTaints && (v.Reason == NoDevices || v.Reason == TooFewDevices)
	if hidden {
		v.Cause = ""
	}
	if causes == "" {
		causes = "the plugin has yet to offer " + text.Count(cards.cordoned, "uncordoned device") + " again"
	}
	v.Cordoned = cards.cordoned
	v = v.without(cards.cordoned, DevicesCordoned, causes, uncordonFix)
	if hidden {
		v.Reason, v.Fix, v.Passing = DevicesCordoned, uncordonFix, false
	}
	return v
}

const uncordonFix = "run fabricwire uncordon once the devices may be used again"

// DescribeCordons puts a node's cordons into words, with their reasons. It returns "" if there are none.
func DescribeCordons(cordons cordon.Set) string { return describeCordons(cordons, nil) }

// describeCordons groups devices by reason: "cordoned: pci-0000-4f-00-0 (bad cable)".
func describeCordons(cordons cordon.Set, strays []string) string {
	const shownReasons, reasonLimit = 3, 200
	var groups []string
	if cordons.Node != "" {
		groups = append(groups, "the whole node ("+text.Clip(cordons.Node, reasonLimit)+")")
	}
	devices := map[string][]string{}
	for _, name := range cordons.Names() {
		if !slices.Contains(strays, name) {
			devices[cordons.Devices[name]] = append(devices[cordons.Devices[name]], name)
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(devices)) {
		groups = append(groups, text.Some(devices[reason], 3)+" ("+text.Clip(reason, reasonLimit)+")")
	}
	var parts []string
	if len(groups) > 0 {
		parts = append(parts, "cordoned: "+text.Some(groups, shownReasons))
	}
	if len(strays) > 0 {
		parts = append(parts, "cordoned, but not a card that the node offers: "+text.Some(strays, 3))
	}
	return strings.Join(parts, "; ")
}
