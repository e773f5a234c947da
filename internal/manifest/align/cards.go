package align

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/fabricwire/fabricwire/internal/manifest/claim"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// planCards plans for a pod that has no accelerator.
func (p *planner) planCards() error {
	all := p.machine.devices[p.nic]
	if len(all) == 0 {
		return errors.New("the machine has no usable EFA or other RDMA card")
	}
	if p.NICs < 1 || p.NICs > len(all) {
		return fmt.Errorf("the machine has %s, so a pod can have from 1 to %d of them, not %d", count(len(all), p.nic), len(all), p.NICs)
	}
	p.summary, p.pods = count(p.NICs, p.nic), len(all)/p.NICs*p.machine.shares
	switch {
	case p.NICs <= claim.QuickCount:
		p.plain = true
		p.Claims = claim.Pack([]claim.Group{{Requests: []claim.Request{p.nics(p.NICs)}}})
	case p.NICs == len(all):
		p.summary = "A whole machine: " + p.summary
		p.Claims = claim.Pack([]claim.Group{{Requests: []claim.Request{p.allOf(p.nic, p.nics(p.NICs))}}})
	default:
		p.claimRoots()
	}
	return nil
}

// claimRoots takes whole PCIe roots, and part of one more. The roots are dealt into blocks that each serve one pod.
func (p *planner) claimRoots() {
	roots := rootsOf(p.machine.devices[p.nic])
	var parts []int
	for left := p.NICs; left > 0; left -= parts[len(parts)-1] {
		parts = append(parts, min(left, len(roots[len(parts)])))
	}
	var blocks [][][]int
	for block := range slices.Chunk(roots, len(parts)) {
		if slices.EqualFunc(block, parts, func(root []int, part int) bool { return len(root) >= part }) {
			blocks = append(blocks, block)
		}
	}
	blocks = blocks[:quickBlocks(len(blocks), len(parts))]
	if parts[0] > claim.MaxDevices || slices.ContainsFunc(p.machine.devices[p.nic], func(u unit) bool { return u.at[pcieRoot.attribute] == "" }) {
		blocks = blocks[:1] // No constraint could keep a part in one block.
	}
	var wanted []claim.Group
	for i, part := range parts {
		request := p.nics(part)
		request.Picks = make([][]int, part)
		for _, block := range blocks {
			for rail, index := range block[i][:part] {
				request.Picks[rail] = append(request.Picks[rail], index)
			}
		}
		group := claim.Group{Requests: []claim.Request{request}}
		if len(blocks) > 1 && part > 1 {
			group.Match = pcieRoot.attribute
		}
		wanted = append(wanted, group)
	}
	p.Claims = claim.Pack(wanted)
	room := p.pods
	if p.pods = len(blocks) * p.machine.shares; p.pods < room {
		p.caveat("a node holds only %s where it has %ss for %d, because a claim for more than %d names its cards",
			text.Count(p.pods, "such pod"), kinds[p.nic].noun, room, claim.QuickCount)
	}
}

// rootsOf returns the indexes of the cards under each PCIe root, the largest first.
func rootsOf(cards []unit) [][]int {
	roots := map[string][]int{}
	for _, card := range cards {
		root := card.at[pcieRoot.attribute]
		roots[root] = append(roots[root], card.index)
	}
	return slices.SortedFunc(maps.Values(roots), func(a, b []int) int { return cmp.Or(cmp.Compare(len(b), len(a)), cmp.Compare(a[0], b[0])) })
}
