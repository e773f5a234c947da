package readiness

import (
	"cmp"
	"slices"
	"time"

	"github.com/fabricwire/fabricwire/internal/api"
)

// statusLag is how old a Node's allocatable can be. The kubelet writes it every 10 s, with some jitter.
const statusLag = 12 * time.Second

// count is a node's cards, each counted once although it may be both in a slice and in allocatable.
//
// The slices decide if they have a card, because they also show those that serve limits, and allocatable does not
// show those that serve claims. The kubelet's figures decide otherwise: on a node that publishes no slices, and on a
// cluster without device taints while every card serves limits.
type count struct {
	published, healthy int
	// degraded are among the healthy.
	faults, degraded []Fault
	// cordoned are among the healthy too, and unseen are those of them that only their cordons tell of.
	cordoned, unseen int
	// strays are the cordons that are known to name none of the cards.
	strays []string
	// offers is empty if the node offers nothing.
	offers api.Mode
	// hasSlices is true even for an empty one, and partial while only some of the pool's are there.
	hasSlices, partial bool
	// byKubelet is true if published and healthy are the Node's capacity and allocatable.
	byKubelet bool
	// gapIsFault is true if only a fault takes a card out of allocatable, since none serves claims.
	gapIsFault bool
	// lag is how long the figures can stay low on a node that is sound.
	lag time.Duration
}

func countCards(node NodeSummary, all []Slice, rule api.ModeRule) count {
	pool, complete := api.NewestPool(node.UID, all, func(s Slice) api.Origin { return s.Origin })
	c := count{hasSlices: len(pool) > 0, partial: len(pool) > 0 && !complete}
	var tainted, leftOut int
	for _, s := range pool {
		c.healthy += s.Healthy
		c.faults = append(c.faults, s.Faults...)
		c.degraded = append(c.degraded, s.Degraded...)
		tainted += s.ForLimits
		leftOut = max(leftOut, s.LeftOut)
	}
	mode := rule.On(node.ModeLabel)

	// Beside a plugin that serves only DRA, the resource is another plugin's, or is left from an earlier mode.
	if c.healthy+len(c.faults) == 0 && node.Capacity > 0 && rule.MayServeLimits() {
		c.published, c.healthy, c.offers = node.Capacity, node.Allocatable, api.DevicePlugin
		c.byKubelet, c.gapIsFault, c.lag = true, !c.hasSlices && !mode.Claims(), statusLag
		if c.hasSlices {
			// If claims and limits have held cards side by side, the claims' cards return only after the pause.
			c.lag += api.ReturnDelay
		}
		c.noteCordonsByKubelet(node)
		return c
	}
	if !c.hasSlices {
		return c
	}
	claims := c.healthy > tainted
	limits := mode != api.DRA && node.Allocatable+tainted+leftOut > 0
	c.healthy += leftOut
	c.published = c.healthy + len(c.faults)
	if complete {
		c.noteCordonsInSlices(node, pool)
	}
	switch {
	case claims && limits:
		c.offers = api.Both
	case claims:
		c.offers = api.DRA
	case limits:
		c.offers = api.DevicePlugin
	default:
		c.offers = cmp.Or(mode, api.DRA)
	}
	return c
}

// Rule returns how the node's plugin chooses its mode. The pod knows best, since an upgrade reaches nodes one by one.
func (f Facts) Rule() api.ModeRule {
	plugin, _ := f.plugin()
	return cmp.Or(plugin.Rule, f.InstalledRule)
}

// LimitsMayHold is false for a node whose slices show that no card serves limits.
func (f Facts) LimitsMayHold() bool {
	return countCards(f.Node, f.Slices, f.Rule()).byKubelet || slices.ContainsFunc(f.Slices, func(s Slice) bool { return s.ServesLimits })
}
