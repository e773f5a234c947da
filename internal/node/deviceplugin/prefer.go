package deviceplugin

import (
	"cmp"
	"slices"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/node"
)

// card is a device that has a free share.
type card struct {
	// id is one of its free shares, and free their number.
	id   string
	free int
	place
}

// place is a PCIe group: the cards that are equally near to an accelerator.
type place struct {
	numa int
	root string
}

// placed is a device in its group.
type placed struct {
	name string
	place
}

// placesOf returns the devices in the order in which their groups are handed out.
//
// The kubelet does not say which GPUs a pod gets. GPU plugins tend to start at the first
// one, so groups with GPUs go in the order of the GPUs' addresses, whatever their NUMA nodes.
func placesOf(devices []node.Device, accelerators []device.Accelerator) []placed {
	firstGPU := func(root string) int {
		return slices.IndexFunc(accelerators, func(a device.Accelerator) bool {
			return a.Kind == device.GPUAccelerator && root != "" && a.Root == root
		})
	}
	var all []placed
	for _, d := range devices {
		at := place{numa: -1, root: d.Root}
		if d.NUMANode != nil && firstGPU(d.Root) < 0 {
			at.numa = *d.NUMANode
		}
		all = append(all, placed{d.Name, at})
	}
	// As an unsigned number, the -1 of a group without a GPU sorts last.
	slices.SortStableFunc(all, func(a, b placed) int { return cmp.Compare(uint(firstGPU(a.root)), uint(firstGPU(b.root))) })
	return all
}

// prefer picks size ids on as many different cards: those with the fewest holders, in as few PCIe groups and
// then NUMA nodes as can be, and leaves whole groups whole where it can. It
// returns fewer if there are too few cards.
func prefer(devices []placed, available, required []string, size int) []string {
	shares, taken := map[string][]string{}, map[string]bool{}
	for _, id := range available {
		name, _ := api.ParseID(id)
		shares[name] = append(shares[name], id)
	}
	for _, id := range required {
		name, _ := api.ParseID(id)
		taken[name] = true
	}
	var cards, fixed []card
	for _, d := range devices {
		ids := shares[d.name]
		if taken[d.name] {
			fixed = append(fixed, card{place: d.place})
		} else if len(ids) > 0 {
			cards = append(cards, card{slices.Min(ids), len(ids), d.place})
		}
	}
	need := min(size-len(required), len(cards))
	if need <= 0 {
		return required
	}
	ids := slices.Clone(required)
	idlest, cards := leastShared(cards, need)
	for _, c := range idlest {
		ids, fixed, need = append(ids, c.id), append(fixed, c), need-1
	}

	best := fill(cards, fixed, need)
	for _, numa := range distinct(cards, func(c card) int { return c.numa }) {
		local := slices.DeleteFunc(slices.Clone(cards), func(c card) bool { return c.numa != numa })
		if len(local) < need {
			continue
		}
		if other := fill(local, fixed, need); slices.Compare(cost(cards, other), cost(cards, best)) < 0 {
			best = other
		}
	}
	for _, c := range best[len(fixed):] {
		ids = append(ids, c.id)
	}
	return ids
}

// leastShared returns the cards that must be among the need with the fewest holders, and those that tie for the rest.
func leastShared(cards []card, need int) (idlest, tied []card) {
	least := slices.SortedFunc(slices.Values(cards), func(a, b card) int { return b.free - a.free })[need-1].free
	for _, c := range cards {
		if c.free > least {
			idlest = append(idlest, c)
		} else if c.free == least {
			tied = append(tied, c)
		}
	}
	return idlest, tied
}

// fill appends need cards to chosen, a group at a time: one that is in use
// already, or else the smallest that holds all the rest, or else the largest.
func fill(cards, chosen []card, need int) []card {
	cards, chosen = slices.Clone(cards), slices.Clone(chosen)
	for need > 0 {
		size := map[place]int{}
		for _, c := range cards {
			size[c.place]++
		}
		rank := func(c card) []int {
			return []int{
				absent(chosen, func(o card) bool { return o.place == c.place }),
				max(need-size[c.place], 0), size[c.place],
				absent(chosen, func(o card) bool { return o.numa == c.numa }),
			}
		}
		next := slices.MinFunc(cards, func(a, b card) int { return slices.Compare(rank(a), rank(b)) }).place
		cards = slices.DeleteFunc(cards, func(c card) bool {
			if c.place == next && need > 0 {
				chosen, need = append(chosen, c), need-1
			}
			return c.place == next
		})
	}
	return chosen
}

// cost counts a choice's groups, its NUMA nodes, and the cards of its groups.
func cost(cards, chosen []card) []int {
	places := distinct(chosen, func(c card) place { return c.place })
	touched := 0
	for _, c := range cards {
		if slices.Contains(places, c.place) {
			touched++
		}
	}
	return []int{len(places), len(distinct(chosen, func(c card) int { return c.numa })), touched}
}

func absent(cards []card, match func(card) bool) int {
	if slices.ContainsFunc(cards, match) {
		return 0
	}
	return 1
}

func distinct[K comparable](cards []card, key func(card) K) []K {
	var keys []K
	for _, c := range cards {
		if !slices.Contains(keys, key(c)) {
			keys = append(keys, key(c))
		}
	}
	return keys
}
