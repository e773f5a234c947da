package status

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/fabricwire/fabricwire/internal/api"
)

// A class of a node's cards serves claims or limits, one kind at a time. This file explains a pod of the other kind.

// afterPause is when cards return to the other API, counted from the end of their last holder.
var afterPause = fmt.Sprintf("about %.0f s after", api.ReturnDelay.Seconds())

// offer is what the kubelet says of one resource. A card counts once for each of its shares.
type offer struct {
	class                         api.Class
	capacity, allocatable, shares int
}

// offersOf leaves out the resources of which the node has no device.
func (inv *inventory) offersOf(node *corev1.Node) map[string]offer {
	offers := map[string]offer{}
	for name, class := range inv.resources {
		capacity, allocatable := node.Status.Capacity[corev1.ResourceName(name)], node.Status.Allocatable[corev1.ResourceName(name)]
		if capacity.IsZero() {
			continue
		}
		o := offer{class: class, capacity: int(capacity.Value()), allocatable: int(allocatable.Value()), shares: 1}
		if class != api.Neuron {
			o.shares = max(inv.sources.Driver.Shares, 1)
		}
		offers[name] = o
	}
	return offers
}

func (s stock) hasCapacity() bool { return len(s.offers) > 0 }

// leftOut counts the devices that the filter admits and that are in no slice because they serve limits, as on a
// cluster without device taints. An unhealthy device is missing there too, so it takes a sign of limits.
func (s stock) leftOut(filter typeFilter) (count int) {
	for name, o := range s.offers {
		if !filter.admitsClass(o.class) {
			continue
		}
		ofClass, published, marked := filterOf(o.class), 0, 0
		for _, e := range s.entries {
			if ofClass.admits(string(e.Type)) {
				published, marked = published+1, max(marked, e.LeftOut)
			}
		}
		missing := max(o.capacity/o.shares-published, 0)
		switch {
		case marked > 0:
			count += min(marked, missing)
		case published == 0 && o.allocatable > 0 && (s.hasSlices || s.mode == api.DevicePlugin):
			count += o.allocatable / o.shares
		case s.limits[name].count > 0:
			count += missing
		}
	}
	return count
}

// servesLimits explains a claim that waits for devices which are kept for limits.
func (s stock) servesLimits(filter typeFilter) Obstacle {
	var pods []string
	for name, held := range s.limits {
		if filter.admitsClass(s.offers[name].class) {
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
	published := slices.ContainsFunc(s.entries, func(e entry) bool { return r.request.filter.admits(string(e.Type)) })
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
	return Obstacle{Cause: fmt.Sprintf("has %d free of the %d needed", free, need), Detail: heldBy(held.pods), distance: short}
}

// servesClaims explains a limit that waits for devices which are kept for claims. Its Cause is empty if none are.
func (s stock) servesClaims(r resourceDemand) Obstacle {
	o, filter := s.offers[r.name], r.request.filter
	var claims []string
	for name, held := range s.claims {
		// The class of a device that is no longer published is unknown.
		i := slices.IndexFunc(s.entries, func(e entry) bool { return e.Name == name })
		if i < 0 || filter.admits(string(s.entries[i].Type)) {
			claims = append(claims, held.claim)
		}
	}
	open := 0
	for _, e := range s.entries {
		if filter.admits(string(e.Type)) && e.Fault == "" && !e.ServesLimits {
			open++
		}
	}
	var cause string
	switch kept := open*o.shares > o.allocatable; {
	case len(claims) > 0, kept && !s.seesClaims:
		cause = "serves claims, and offers " + r.name + " again " + afterPause + " the last of them ends"
	case kept && s.pluginAway:
		cause = "offers no " + r.name + " while its plugin is not ready"
	case kept:
		cause = "still serves claims, though none holds a card: it offers " + r.name + " again " + afterPause + " the last one ended"
	}
	return Obstacle{Cause: cause, Detail: heldBy(claims), distance: otherKind}
}
