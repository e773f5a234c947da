package align

import (
	"fmt"
	"strconv"

	"github.com/fabricwire/fabricwire/internal/manifest/claim"
)

// The scheduler's allocator is a plain backtracking search over the requests in their order. Its cost is highest on a
// node that is nearly enough, and the shapes in this file are chosen to keep that low.

func (p *planner) accelerators(n int) claim.Request {
	return claim.Request{Kind: string(p.Kind), Class: p.Plan.AcceleratorClass, Count: strconv.Itoa(n)}
}

func (p *planner) nics(n int) claim.Request {
	return claim.Request{Kind: string(p.nic), Class: p.NICClass, Count: strconv.Itoa(n)}
}

// takesAll reports whether the pod is a whole machine, and one with too many devices to search.
func (p *planner) takesAll() bool {
	return p.Count == len(p.machine.devices[p.Kind]) && p.machine.HasExactly(p.cards(), p.nic, p.NICClass) &&
		max(p.Count, p.cards()) > claim.QuickCount
}

// claimAll needs no constraint, since every accelerator has all the cards.
func (p *planner) claimAll() {
	nics, accelerators := p.nics(p.cards()), p.accelerators(p.Count)
	nics.All, accelerators.All = true, p.machine.HasExactly(p.Count, p.Kind, accelerators.Class)
	p.Claims = claim.Pack([]claim.Group{{Requests: []claim.Request{nics, accelerators}}})
	p.summary = "A whole machine: " + count(p.Count, p.Kind) + " with " + count(p.cards(), p.nic)
}

func (p *planner) claimGroups() error {
	// A used node nearly always lacks accelerators, so looking for all of them first spares the search for cards.
	// If it lacks a card instead, every order of the accelerators is tried. That is cheap for a few groups, and rare
	// for a pod that leaves cards over.
	const quickToPermute = 4
	early := len(p.parts) <= quickToPermute || p.rails < p.groups[0].nics
	var wanted []claim.Group
	for _, part := range p.parts {
		if p.attribute != "" && part+p.rails > claim.MaxDevices {
			return fmt.Errorf("%s and %s in one %s are more than the %d devices of a claim, and a constraint cannot span claims",
				count(part, p.Kind), count(p.rails, p.nic), p.noun, claim.MaxDevices)
		}
		accelerators := p.accelerators(part)
		accelerators.Early, accelerators.MayStray = early, p.strays()
		wanted = append(wanted, claim.Group{Requests: []claim.Request{accelerators, p.nics(p.rails)}, Match: p.attribute})
	}
	if p.loose > 0 {
		wanted = append(wanted, claim.Group{Requests: []claim.Request{p.accelerators(p.loose)}})
	}
	p.Claims = claim.Pack(wanted)
	return nil
}
