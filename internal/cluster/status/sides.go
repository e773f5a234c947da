package status

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/fabricwire/fabricwire/internal/api"
)

// A pool of a node's cards serves claims or limits, one kind at a time. This file explains a pod of the other kind.

// afterPause is when cards return to the other API, counted from the end of their last holder.
var afterPause = fmt.Sprintf("about %.0f s after", api.ReturnDelay.Seconds())

// offer is what the kubelet says of one resource.
type offer struct {
	pool api.Pool
	// capacity and allocatable are in the units that a limit asks for.
	capacity, allocatable int
	// counted is the allocatable of the resource that counts cards, of which perCard make one.
	cards, counted, perCard int
}

// offersOf leaves out the resources of which the node has no device.
func (inv *inventory) offersOf(node *corev1.Node) (offers map[string]offer) {
	amount := func(list corev1.ResourceList, name string) int {
		quantity := list[corev1.ResourceName(name)]
		return int(quantity.Value())
	}
	for name, pool := range inv.resources {
		counted, perCard := pool.Counted()
		o := offer{
			pool: pool, capacity: amount(node.Status.Capacity, name), allocatable: amount(node.Status.Allocatable, name),
			cards: amount(node.Status.Capacity, counted) / perCard, counted: amount(node.Status.Allocatable, counted), perCard: perCard,
		}
		if o.capacity == 0 {
			continue
		}
		if offers == nil {
			offers = map[string]offer{}
		}
		offers[name] = o
	}
	return offers
}

func (s stock) hasCapacity() bool { return len(s.offers) > 0 }

// leftOut counts the devices that the filter admits and that are in no slice because they serve limits, as on a
// cluster without device taints. An unhealthy device is missing there too, so it takes a sign of limits.
func (s stock) leftOut(filter cardFilter) (count int) {
	for name, o := range s.offers {
		if !filter.admitsPool(o.pool.Name) {
			continue
		}
		ofPool, published, marked := filterOf(o.pool.Name), 0, 0
		for _, e := range s.entries {
			if ofPool.admits(e.Published) {
				published, marked = published+1, max(marked, e.LeftOut)
			}
		}
		missing := max(o.cards-published, 0)
		switch {
		case marked > 0:
			count += min(marked, missing)
		case published == 0 && o.counted > 0 && (s.hasSlices || s.mode == api.DevicePlugin):
			count += o.counted / o.perCard
		case s.limits[name].count > 0:
			count += missing
		}
	}
	return count
}

// servesLimits explains a claim that waits for devices which are kept for limits.
func (s stock) servesLimits(filter cardFilter) Obstacle {
	var pods []string
	for name, held := range s.limits {
		if filter.admitsPool(s.offers[name].pool.Name) {
			pods = append(pods, held.pods...)
		}
	}
	cause := "serves limits, and offers its cards to claims again " + afterPause + " the last such pod ends"
	if len(pods) == 0 && s.seesLimits {
		cause = "still serves limits, though no pod holds one: it offers its cards to claims again " + afterPause + " the last one ended"
	}
	return Obstacle{Cause: cause, Detail: heldBy(pods), distance: otherKind}
}

// onlyLimits explains a claim on a node that will never serve it.
func (s stock) onlyLimits() Obstacle {
	if s.pinned {
		return Obstacle{Cause: "serves limits only, as its label " + api.ModeLabel + " says", distance: excluded}
	}
	return Obstacle{Cause: "serves limits only, through the device plugin API, which cannot meet a claim", distance: excluded}
}

// lacksResource says why the node cannot meet a limit. Its Cause is empty if the node can.
func (s stock) lacksResource(r resourceDemand) Obstacle {
	o, held, need := s.offers[r.name], s.limits[r.name], r.request.count
	free := max(o.allocatable-held.count, 0)
	// The scheduler turns to the DeviceClass, if there is one, wherever allocatable is 0.
	if r.request.class != "" && o.allocatable == 0 && s.hasSlices {
		return s.lacks(r.request, true)
	}
	published := slices.ContainsFunc(s.entries, func(e entry) bool { return r.request.filter.admits(e.Published) })
	switch {
	case o.capacity == 0 && !published:
		return Obstacle{Cause: "has no device of " + r.name, distance: short}
	case s.mode == api.DRA && s.pinned:
		return Obstacle{Cause: "serves claims only, as its label " + api.ModeLabel + " says", distance: excluded}
	case free >= need:
		return Obstacle{}
	case s.mode == api.DRA || s.mode == "" && o.capacity == 0:
		return Obstacle{Cause: "serves claims, and no DeviceClass has the extendedResourceName " + r.name, distance: excluded}
	case o.capacity >= need && o.allocatable < o.capacity:
		if obstacle := s.servesClaims(r); obstacle.Cause != "" {
			return obstacle
		}
	}
	if sound := s.soundCards(r); o.pool.AllCards && sound < o.cards {
		cause := fmt.Sprintf("offers no %s, which stands for all %d cards of pool %s, while it can hand out only %d", r.name, o.cards, o.pool.Name, sound)
		return Obstacle{Cause: cause, distance: short}
	}
	return Obstacle{Cause: fmt.Sprintf("has %d free of the %d needed", free, need), Detail: heldBy(held.pods), distance: short}
}

// soundCards counts the cards behind a limit that have neither a fault nor a cordon.
func (s stock) soundCards(r resourceDemand) (count int) {
	for _, e := range s.entries {
		if r.request.filter.admits(e.Published) && e.Fault == "" && !e.Cordoned {
			count++
		}
	}
	o := s.offers[r.name]
	return max(count, o.counted/max(o.perCard, 1))
}

// servesClaims explains a limit that waits for devices which are kept for claims. Its Cause is empty if none are.
func (s stock) servesClaims(r resourceDemand) Obstacle {
	o, filter := s.offers[r.name], r.request.filter
	var claims []string
	for name, held := range s.claims {
		// The pool of a device that is no longer published is unknown.
		i := slices.IndexFunc(s.entries, func(e entry) bool { return e.Name == name })
		if i < 0 || filter.admits(s.entries[i].Published) {
			claims = append(claims, held.claim)
		}
	}
	open := 0
	for _, e := range s.entries {
		if filter.admits(e.Published) && e.Fault == "" && !e.Cordoned && !e.ServesLimits {
			open++
		}
	}
	var cause string
	switch kept := open*o.perCard > o.counted; {
	case len(claims) > 0, kept && !s.seesClaims:
		cause = "serves claims, and offers " + r.name + " again " + afterPause + " the last of them ends"
	case kept && s.pluginAway:
		cause = "offers no " + r.name + " while its plugin is not ready"
	case kept:
		cause = "still serves claims, though none holds a card: it offers " + r.name + " again " + afterPause + " the last one ended"
	}
	return Obstacle{Cause: cause, Detail: heldBy(claims), distance: otherKind}
}
