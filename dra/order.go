package dra

import (
	"cmp"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/deviceattribute"

	"github.com/fabricwire/fabricwire/internal/api"
)

// wholeGroupsFirst sorts a slice's devices. The scheduler takes the first free
// ones that it finds, so a claim with a plain count gets the cards of one PCIe
// root together, and those of a root that has lost a card last.
func wholeGroupsFirst(entries []resourceapi.Device) []resourceapi.Device {
	type key struct{ pool, deviceType, root string }
	type group struct{ first, usable int }
	keyOf := func(entry resourceapi.Device) key {
		text := func(name resourceapi.QualifiedName) string {
			return *cmp.Or(entry.Attributes[name].StringValue, new(string))
		}
		return key{text(api.PoolAttribute), text(api.TypeAttribute), text(deviceattribute.StandardDeviceAttributePCIeRoot)}
	}
	groups := map[key]*group{}
	for i, entry := range entries {
		k := keyOf(entry)
		groups[k] = cmp.Or(groups[k], &group{first: i})
		// Software devices have no root, and are no group however many they are.
		if len(entry.Taints) == 0 && k.root != "" {
			groups[k].usable++
		}
	}
	slices.SortStableFunc(entries, func(a, b resourceapi.Device) int {
		x, y := groups[keyOf(a)], groups[keyOf(b)]
		return cmp.Or(cmp.Compare(y.usable, x.usable), cmp.Compare(x.first, y.first))
	})
	return entries
}

// idlestFirst sorts shared cards by their holders, since the scheduler would fill the first before it tries the next.
// Claims that are allocated before the slice shows the last one's share still get the same card.
func idlestFirst(entries []resourceapi.Device, holders map[string]int) []resourceapi.Device {
	slices.SortStableFunc(entries, func(a, b resourceapi.Device) int { return cmp.Compare(holders[a.Name], holders[b.Name]) })
	return entries
}
