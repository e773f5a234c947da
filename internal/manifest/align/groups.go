package align

import (
	"cmp"
	"maps"
	"slices"
)

// A group counts the accelerators and network cards that agree on an attribute.
type group struct{ accelerators, nics int }

// A layout is a machine divided at one level. It has only the groups with both accelerators and cards, largest first.
type layout struct {
	level
	groups []group
}

func divide(l level, accelerators, nics []place) layout {
	groups := map[string]group{}
	for i, p := range slices.Concat(accelerators, nics) {
		g := groups[p[l.attribute]]
		if i < len(accelerators) {
			g.accelerators++
		} else {
			g.nics++
		}
		groups[p[l.attribute]] = g
	}
	maps.DeleteFunc(groups, func(value string, g group) bool { return value == "" || g.accelerators == 0 || g.nics == 0 })
	return layout{l, slices.SortedFunc(maps.Values(groups), func(a, b group) int {
		return cmp.Or(cmp.Compare(b.accelerators, a.accelerators), cmp.Compare(b.nics, a.nics))
	})}
}

// cover returns the fewest groups that hold count accelerators, and how many accelerators are left over if none do.
func (l layout) cover(count int) (groups []group, left int) {
	for i, g := range l.groups {
		if count -= g.accelerators; count <= 0 {
			return l.groups[:i+1], 0
		}
	}
	return l.groups, count
}

// choose returns the layout to align count accelerators by. It has no attribute if no constraint would gain anything;
// flat then says whether that is because all devices are equally near.
func choose(kind Kind, count int, accelerators, nics []place) (chosen layout, flat bool) {
	whole := layout{groups: []group{{accelerators: len(accelerators), nics: len(nics)}}}
	useful := func(levels []level) (layouts []layout) {
		for _, l := range levels {
			divided := divide(l, accelerators, nics)
			if len(divided.groups) == 1 && divided.groups[0].accelerators == len(accelerators) && divided.groups[0].nics == len(nics) {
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
		fits := slices.IndexFunc(layouts, func(l layout) bool { return l.groups[0].accelerators >= count })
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
	part := (g.nics*count + g.accelerators - 1) / g.accelerators
	return max(1, min(part, g.nics/(g.accelerators/count)))
}
