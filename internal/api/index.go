package api

import (
	"cmp"
	"slices"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/output/natural"
)

// Indexes returns the IndexAttribute of each of a node's devices, sound or not, by the device's name.
func Indexes(devices []device.Device) map[string]int {
	const afterAnyAddress = "~"
	inOrder := slices.SortedFunc(slices.Values(devices), func(a, b device.Device) int {
		return cmp.Or(cmp.Compare(cmp.Or(a.Address, afterAnyAddress), cmp.Or(b.Address, afterAnyAddress)), natural.Compare(a.Name, b.Name))
	})
	indexes, next := make(map[string]int, len(devices)), map[device.Type]int{}
	for _, d := range inOrder {
		indexes[d.Name] = next[d.Type]
		next[d.Type]++
	}
	return indexes
}
