package status

import (
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/fabricwire/fabricwire/internal/api"
)

// DeviceClassMissing is the reason of a node whose cards no claim can ask for.
const DeviceClassMissing = "DeviceClassMissing"

// filtersOf returns the filter of each class that may select the driver's devices. CEL is not run, so only a
// class that tests for the driver and never names this one is known to be another's.
func filtersOf(classes map[string]*resourceapi.DeviceClass, driver string) (filters []cardFilter) {
	foreign := func(s resourceapi.DeviceSelector) bool {
		return s.CEL != nil && strings.Contains(s.CEL.Expression, "device.driver") && !strings.Contains(s.CEL.Expression, driver)
	}
	for _, class := range classes {
		if ours, filter, _ := readClass(class, driver); ours || !slices.ContainsFunc(class.Spec.Selectors, foreign) {
			filters = append(filters, filter)
		}
	}
	return filters
}

// lacksClass reports whether the node publishes cards, and no DeviceClass selects any of them.
func (inv *inventory) lacksClass(node string) bool {
	selected := func(kind api.Published) bool {
		return slices.ContainsFunc(inv.selected, func(f cardFilter) bool { return f.admits(kind) })
	}
	kinds := inv.cardKinds[node]
	return inv.classes != nil && len(kinds) > 0 && !slices.ContainsFunc(kinds, selected)
}
