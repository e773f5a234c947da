// Package pools decides which cards a node serves, and in which pool each of them is.
package pools

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/selection"
	"github.com/fabricwire/fabricwire/internal/grant"
)

// Plan is the administrator's choice for every node.
type Plan struct {
	// Pools are the named ones, in the order in which they take cards, and then the default ones.
	Pools []Pool
	// Cards are those that a node serves, unless one of ByLabel applies to it.
	Cards   selection.Filter
	ByLabel []Choice
}

// Pool is a pool with what only the node knows of it.
type Pool struct {
	api.Pool
	// Terms come with each card that a limit gets. A claim's come from its DeviceClass.
	Terms grant.Terms
	// Choice is empty for a default pool.
	Choice
}

// Choice is some cards of the nodes that have some labels.
type Choice struct {
	Nodes labels.Set
	Cards selection.Filter
}

func (c Choice) appliesTo(node labels.Set) bool {
	return labels.SelectorFromValidatedSet(c.Nodes).Matches(node)
}

// Defaults returns the plan that serves every card, in the pool of its class.
func Defaults(resources api.Resources, shares int, terms map[api.Class]grant.Terms) Plan {
	var plan Plan
	for _, pool := range resources.Pools(shares) {
		plan.Pools = append(plan.Pools, Pool{Pool: pool, Terms: terms[api.Class(pool.Name)]})
	}
	return plan
}

// Published returns the pools as the cluster knows them.
func (p Plan) Published() api.Pools {
	all := make(api.Pools, len(p.Pools))
	for i, pool := range p.Pools {
		all[i] = pool.Pool
	}
	return all
}

// Serving returns the pool that has that resource.
func (p Plan) Serving(resource string) (Pool, bool) {
	if i := slices.IndexFunc(p.Pools, func(pool Pool) bool { return pool.Resource == resource }); i >= 0 && resource != "" {
		return p.Pools[i], true
	}
	return Pool{}, false
}

// CardsOn returns the cards that a node with these labels serves.
func (p Plan) CardsOn(node labels.Set) selection.Filter {
	if i := slices.IndexFunc(p.ByLabel, func(c Choice) bool { return c.appliesTo(node) }); i >= 0 {
		return p.ByLabel[i].Cards
	}
	return p.Cards
}

// PoolsOn returns the choices of the named pools that a node with these labels has.
func (p Plan) PoolsOn(node labels.Set) (all selection.Pools) {
	for _, pool := range p.Pools {
		if !pool.IsDefault() && pool.appliesTo(node) {
			all = append(all, pool.Cards)
		}
	}
	return all
}

// PoolOf returns the first pool that takes the card on a node with these labels.
//
// A card that is broken or down hides attributes on which that may depend. It then stays in
// its last pool, so that a fault does not make a pool look whole by taking the card out of it.
func (p Plan) PoolOf(d device.Device, node labels.Set, last string) Pool {
	var candidates []Pool
	for _, pool := range p.Pools {
		may, sure := pool.takes(d, node)
		if may {
			candidates = append(candidates, pool)
		}
		if sure {
			break
		}
	}
	return candidates[max(0, slices.IndexFunc(candidates, func(pool Pool) bool { return pool.Name == last }))]
}

func (p Pool) takes(d device.Device, node labels.Set) (may, sure bool) {
	if p.IsDefault() {
		own := api.Class(p.Name) == api.ClassOf(d.Type)
		return own, own
	}
	if d.Type == device.Neuron || !p.appliesTo(node) || p.Cards.Excludes(d) {
		return false, false
	}
	return true, (p.Cards.Include.IsZero() || p.Cards.Include.Matches(d)) && !p.Cards.Exclude.MayMatch(d)
}
