package align

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/manifest/claim"
)

// The scheduler's allocator is a plain backtracking search over a pod's requests in their order. Before it refuses a
// node, it tries every way to meet the requests that come before the one that fails, and in Kubernetes 1.34 every order
// of a request's devices too. Small claims are plain counts. Larger ones pick each card by its index, which leaves the
// search almost nothing to try. allocationMode All would do that too, but Kueue refuses it.

const (
	// quickSteps is the longest search that plain counts may cause.
	quickSteps = 4000
	// quickChoices is the most ways in which a claim's picks may be met on an idle node.
	quickChoices = 64
	// quickToOrder is the most accelerators whose orders may be tried again for each later failure.
	quickToOrder = 4
)

// orders is the number of ways to take k of n things one after another. It may be too large for an int.
func orders(n, k int) float64 {
	ways := 1.0
	for i := range k {
		ways *= float64(n - i)
	}
	return ways
}

// stepsToMiss is the length of the search for n devices among one fewer.
func stepsToMiss(n int) float64 {
	steps := 1.0
	for taken := 1; taken < n; taken++ {
		steps += orders(n-1, taken)
	}
	return steps
}

// countsAreQuick estimates the search that plain counts would cause, with all accelerators asked for first.
func (p *planner) countsAreQuick() bool {
	largest, last := p.groups[0], len(p.parts)-1
	accelerators := orders(len(p.groups), len(p.parts)) * float64(len(p.parts))
	// A node that is refused has fewer sound groups than the pod has parts.
	cards := orders(last, last) * float64(len(p.groups)) * stepsToMiss(p.rails) * stepsToMiss(p.loose)
	for i, part := range p.parts {
		accelerators *= orders(len(largest.accelerators), part)
		cards *= orders(len(largest.accelerators), part)
		if i < last {
			cards *= orders(len(largest.nics), p.rails)
		}
	}
	return p.cards() <= claim.QuickCount && max(accelerators, cards) <= quickSteps
}

func (p *planner) accelerators(n int) claim.Request {
	return claim.Request{Kind: string(p.Kind), Class: p.Plan.AcceleratorClass, Count: strconv.Itoa(n), Lenient: p.Lenient}
}

func (p *planner) nics(n int) claim.Request {
	return claim.Request{Kind: string(p.nic), Class: p.NICClass, Count: strconv.Itoa(n), Type: p.onlyType, Lenient: p.Lenient}
}

// picksAccelerators reports whether the accelerators are fabricwire's own, and so have an index.
func (p *planner) picksAccelerators() bool { return p.Plan.AcceleratorClass == api.NeuronClass }

// takesAll reports whether the pod is a whole machine, and one with too many devices to search.
func (p *planner) takesAll() bool {
	return p.Count == len(p.machine.devices[p.Kind]) && p.cards() == len(p.machine.devices[p.nic]) && !p.machine.faulty[p.nic] &&
		max(p.Count, p.cards()) > claim.QuickCount
}

// allOf returns a request for the machine's every device of a kind, which no node with more of them meets.
func (p *planner) allOf(kind Kind, request claim.Request) claim.Request {
	request.Picks = slices.Collect(slices.Chunk(indexesOf(p.machine.devices[kind]), 1))
	if !p.machine.faulty[kind] {
		request.OnNode = p.machine.published[kind]
	}
	return request
}

// claimAll needs no constraint, since every accelerator has all the cards.
func (p *planner) claimAll() {
	accelerators := p.accelerators(p.Count)
	if p.picksAccelerators() {
		accelerators = p.allOf(p.Kind, accelerators)
	}
	p.Claims = claim.Pack([]claim.Group{{Requests: []claim.Request{p.allOf(p.nic, p.nics(p.cards())), accelerators}}})
}

func (p *planner) claimGroups() error {
	var wanted []claim.Group
	slow := p.loose > claim.QuickCount
	for i, part := range p.parts {
		if p.attribute != "" && part+p.rails > claim.MaxDevices {
			return fmt.Errorf("%s and %s in one %s are more than the %d devices of a claim, and a constraint cannot span claims",
				count(part, p.Kind), count(p.rails, p.nic), p.noun, claim.MaxDevices)
		}
		accelerators, nics := p.accelerators(part), p.nics(p.rails)
		accelerators.MayStray = p.strays()
		if p.plain {
			// A used node nearly always lacks accelerators, so looking for all of them first spares the search for cards.
			accelerators.Early = true
			wanted = append(wanted, claim.Group{Requests: []claim.Request{accelerators, nics}, Match: p.attribute})
			continue
		}
		window := p.window(i)
		nics.Picks = p.pickCards(window)
		if part > quickToOrder && p.picksAccelerators() {
			accelerators.Picks = pickAccelerators(window, part)
		}
		isLast := i == len(p.parts)-1 && p.loose == 0
		slow = slow || accelerators.Picks == nil && (part > claim.QuickCount || part > quickToOrder && !isLast)
		wanted = append(wanted, claim.Group{Requests: []claim.Request{nics, accelerators}, Match: p.attribute})
	}
	if p.loose > 0 {
		wanted = append(wanted, claim.Group{Requests: []claim.Request{p.accelerators(p.loose)}})
	}
	if slow {
		p.caveat("the %ss cannot be picked by index, so the scheduler may be slow to refuse a partly used node; "+
			"keep these pods and smaller ones in separate node pools", kinds[p.Kind].noun)
	}
	p.Claims = claim.Pack(wanted)
	return nil
}

// window returns the groups that one of the pod's parts may take. Parts of one size can always be put in the order of
// their groups, so the first needs none of the last few groups, the second neither the first nor one fewer of the last,
// and so on. No node is refused for that, and the search is spared nearly all other orders.
func (p *planner) window(i int) []group {
	part := p.parts[i]
	suitable := slices.DeleteFunc(slices.Clone(p.groups), func(g group) bool { return len(g.accelerators) < part || len(g.nics) < p.rails })
	before, after := i-slices.Index(p.parts, part), 0
	for _, other := range p.parts[i+1:] {
		if other == part {
			after++
		}
	}
	return suitable[before : len(suitable)-after]
}

// blocks is how many pods can pick their cards in one group.
func (p *planner) blocks(g group) int {
	if len(p.parts) > 1 {
		return min(1, len(g.nics)/p.rails)
	}
	return quickBlocks(len(g.nics)/p.rails, p.rails)
}

// quickBlocks returns how many candidates each of several requests may have, up to those that there are.
func quickBlocks(available, requests int) int {
	for blocks := 1; blocks < available; blocks++ {
		if math.Pow(float64(blocks+1), float64(requests)) > quickChoices {
			return blocks
		}
	}
	return available
}

// pickCards gives each rail candidates of its own, so that a shared card is never taken twice. They are a group's last
// cards, because plain counts take the first.
func (p *planner) pickCards(window []group) [][]int {
	picks := make([][]int, p.rails)
	for _, g := range window {
		for i, index := range g.nics[len(g.nics)-p.blocks(g)*p.rails:] {
			picks[i%p.rails] = append(picks[i%p.rails], index)
		}
	}
	return picks
}

// pickAccelerators returns nil unless the part is all of each group. Any other is the pod's last, and quick as a count.
func pickAccelerators(window []group, part int) [][]int {
	picks := make([][]int, part)
	for _, g := range window {
		if len(g.accelerators) != part {
			return nil
		}
		for i, index := range g.accelerators {
			picks[i] = append(picks[i], index)
		}
	}
	return picks
}
