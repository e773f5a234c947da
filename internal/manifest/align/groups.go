package align

import (
	"cmp"
	"maps"
	"slices"
)

// A group has the indexes of the accelerators and network cards that agree on an attribute.
type group struct{ accelerators, nics []int }

// A layout is a machine divided at one level. It has only the groups with both accelerators and cards, largest first.
type layout struct {
	level
	groups []group
}

func divide(l level, accelerators, nics []unit) layout {
	groups := map[string]group{}
	for i, u := range slices.Concat(accelerators, nics) {
		g := groups[u.at[l.attribute]]
		if i < len(accelerators) {
			g.accelerators = append(g.accelerators, u.index)
		} else {
			g.nics = append(g.nics, u.index)
		}
		groups[u.at[l.attribute]] = g
	}
	maps.DeleteFunc(groups, func(value string, g group) bool { return value == "" || g.accelerators == nil || g.nics == nil })
	return layout{l, slices.SortedFunc(maps.Values(groups), func(a, b group) int {
		return cmp.Or(cmp.Compare(len(b.accelerators), len(a.accelerators)), cmp.Compare(len(b.nics), len(a.nics)), cmp.Compare(a.nics[0], b.nics[0]))
	})}
}

// finest returns the layout with the smallest groups that are all alike and together hold every device, if those
// are small.
func finest(accelerators, nics []unit) (layout, bool) {
	for _, l := range append(slices.Clone(neuronLevels), pcieRoot) {
		divided := divide(l, accelerators, nics)
		n := len(divided.groups)
		unlike := func(g group) bool { return len(g.accelerators)*n != len(accelerators) || len(g.nics)*n != len(nics) }
		if len(accelerators) <= n*quickToOrder && !slices.ContainsFunc(divided.groups, unlike) {
			return divided, true
		}
	}
	return layout{}, false
}

// cover returns the fewest groups that hold count accelerators, and how many accelerators are left over if none do.
func (l layout) cover(count int) (groups []group, left int) {
	for i, g := range l.groups {
		if count -= len(g.accelerators); count <= 0 {
			return l.groups[:i+1], 0
		}
	}
	return l.groups, count
}

// choose returns the layout to align count accelerators by. It has no attribute if no constraint would gain anything;
// flat then says whether that is because all devices are equally near.
func choose(kind Kind, count int, accelerators, nics []unit) (chosen layout, flat bool) {
	whole := layout{groups: []group{{accelerators: indexesOf(accelerators), nics: indexesOf(nics)}}}
	useful := func(levels []level) (layouts []layout) {
		for _, l := range levels {
			divided := divide(l, accelerators, nics)
			if len(divided.groups) == 1 && len(divided.groups[0].accelerators) == len(accelerators) && len(divided.groups[0].nics) == len(nics) {
				flat = true
			} else if len(divided.groups) > 0 {
				layouts = append(layouts, divided)
			}
		}
		return layouts
	}
	// Neuron devices work together only if they are linked to each other, so they stay in one group where one is
	// large enough, and in as few as can be otherwise.
	if layouts := useful(neuronLevels); kind == Neuron && layouts != nil {
		fits := slices.IndexFunc(layouts, func(l layout) bool { return len(l.groups[0].accelerators) >= count })
		if fits < 0 {
			fits = len(layouts) - 1
		}
		return layouts[fits], false
	}
	flat = false
	layouts := useful(pciLevels)
	if layouts == nil {
		return whole, flat
	}
	// The nearest level that leaves no accelerator over, or else the fewest.
	return slices.MinFunc(layouts, func(a, b layout) int {
		_, leftOfA := a.cover(count)
		_, leftOfB := b.cover(count)
		return cmp.Compare(leftOfA, leftOfB)
	}), false
}

// portion returns the cards for count of g's accelerators: their part, rounded up only as far as it leaves every other
// such pod the same.
func (g group) portion(count int) int {
	accelerators, nics := len(g.accelerators), len(g.nics)
	part := (nics*count + accelerators - 1) / accelerators
	return max(1, min(part, nics/(accelerators/count)))
}
