package readiness

import (
	"maps"
	"slices"
	"strings"
	"unique"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/output/natural"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// Slice is what matters of a ResourceSlice's cards. All of a node's slices are one DRA pool, whatever [api.Pool] each card is in.
type Slice struct {
	Node string
	api.Origin
	// Healthy counts the cards without a fault, and ForLimits those of them that are tainted because they serve limits.
	Healthy, ForLimits int
	// HealthyNames name the former. They are interned, since most nodes have the same.
	HealthyNames []unique.Handle[string]
	// LeftOut counts the node's healthy cards that are in no slice because they serve limits.
	LeftOut int
	// ServesLimits is true if any card does, healthy or not.
	ServesLimits bool
	Faults       []Fault
	// Cordoned and Degraded are among the healthy.
	Cordoned []string
	Degraded []Fault
}

// Fault is a published device that is not healthy.
type Fault struct{ Device, Code string }

// SliceOf reduces a ResourceSlice.
func SliceOf(slice *resourceapi.ResourceSlice) Slice {
	s := Slice{Node: ptr.Deref(slice.Spec.NodeName, ""), Origin: api.OriginOf(slice)}
	for _, entry := range slice.Spec.Devices {
		card := api.PublishedOf(entry)
		if !card.IsCard() {
			continue
		}
		s.LeftOut = max(s.LeftOut, card.LeftOut)
		s.ServesLimits = s.ServesLimits || card.ServesLimits || card.LeftOut > 0
		if card.Fault != "" {
			s.Faults = append(s.Faults, Fault{card.Name, card.Fault})
			continue
		}
		s.Healthy++
		s.HealthyNames = append(s.HealthyNames, unique.Make(card.Name))
		if card.ServesLimits {
			s.ForLimits++
		}
		if card.Cordoned {
			s.Cordoned = append(s.Cordoned, card.Name)
		}
		if card.Degraded {
			s.Degraded = append(s.Degraded, Fault{card.Name, health.LinkDegraded})
		}
	}
	return s
}

// describe groups devices by fault: "port-down: pci-0000-4f-00-0".
func describe(faults []Fault) string {
	devices := map[string][]string{}
	for _, f := range faults {
		devices[f.Code] = append(devices[f.Code], f.Device)
	}
	var parts []string
	for _, code := range slices.Sorted(maps.Keys(devices)) {
		natural.Sort(devices[code])
		parts = append(parts, code+": "+text.Some(devices[code], 3))
	}
	return strings.Join(parts, "; ")
}
