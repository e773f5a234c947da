package deviceplugin

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/node/health"
)

// onlyCounts is true for the second resource of a pool with AllCards; see [api.Pool.Counted].
func (r *resource) onlyCounts() bool { return r.name != r.pool.Resource }

// refusal says why a card takes no new limit, or is nil.
func refusal(d node.Device) error {
	if reason := cmp.Or(d.Condition().Reason, d.NoLimits); reason != "" || !d.Condition().Healthy() {
		return fmt.Errorf("device %s cannot be handed out: %s", d.Name, reason)
	}
	return nil
}

// works reports whether a card is of use to the holders that it has.
func works(d node.Device) bool { return d.Condition().Healthy() || d.Code == health.LinkDegraded }

// held returns the ids that pods have of the pool's resource, as far as the State shows them, and whether all their cards work.
// Those may be cards that have since been excluded, or moved to another pool.
func (r *resource) held(state *node.State) map[string]bool {
	ids := map[string]bool{}
	for _, d := range slices.Concat(state.Devices, state.Excluded) {
		for _, h := range d.Holds {
			if h.Resource == r.pool.Resource || h.Resource == "" && d.Pool == r.pool && !r.pool.AllCards {
				sound, known := ids[h.ID]
				ids[h.ID] = works(d) && (sound || !known)
			}
		}
	}
	return ids
}

// offer returns the list for the kubelet. An id that is withheld stays in the node's capacity,
// and one that a limit holds stays healthy for as long as its cards work: a restarted kubelet checks that.
func (r *resource) offer(state *node.State) *pluginapi.ListAndWatchResponse {
	devices, held := r.devices(state), r.held(state)
	var entries []*pluginapi.Device
	switch {
	case r.onlyCounts():
		for _, d := range devices {
			entries = append(entries, entryOf(d.Name, refusal(d) == nil || len(d.Holds) > 0 && works(d)))
		}
		return &pluginapi.ListAndWatchResponse{Devices: entries}
	case r.pool.AllCards:
		entries = offerUnits(devices, r.pool.Shares, held)
	default:
		entries = offerShares(devices, r.pool.Shares)
	}
	for _, entry := range entries {
		if sound, isHeld := held[entry.GetID()]; isHeld {
			entry.Health = healthOf(sound)
			delete(held, entry.GetID())
		}
	}
	// An id from before the pool changed is listed until its holder has ended.
	for _, id := range slices.Sorted(maps.Keys(held)) {
		entries = append(entries, entryOf(id, held[id]))
	}
	return &pluginapi.ListAndWatchResponse{Devices: entries}
}

// offerShares lists each share of each device.
//
// A shared card names no NUMA node. The Topology Manager counts shares as cards:
// it would keep a container to a node with enough shares but too few cards, and
// the kubelet would fail the pod when Allocate refuses those.
func offerShares(devices []node.Device, shares int) (entries []*pluginapi.Device) {
	for _, d := range devices {
		free := refusal(d) == nil
		for share := 1; share <= shares; share++ {
			entry := entryOf(api.ID(d.Name, share), free)
			if d.NUMANode != nil && shares == 1 {
				entry.Topology = &pluginapi.TopologyInfo{Nodes: []*pluginapi.NUMANode{{ID: int64(*d.NUMANode)}}}
			}
			entries = append(entries, entry)
		}
	}
	return entries
}

func entryOf(id string, healthy bool) *pluginapi.Device {
	return &pluginapi.Device{ID: id, Health: healthOf(healthy)}
}

func healthOf(healthy bool) string {
	if healthy {
		return pluginapi.Healthy
	}
	return pluginapi.Unhealthy
}

// resolve returns the cards behind the ids that the kubelet has chosen, and what to book for them, or why they cannot be had.
func (r *resource) resolve(state *node.State, ids []string) (devices []device.Device, holds []grant.Hold, err error) {
	offered := r.devices(state)
	switch {
	case r.onlyCounts():
		return nil, nil, fmt.Errorf("this resource only counts the cards of the pool %s; ask for %s", r.pool.Name, r.pool.Resource)
	case r.pool.AllCards:
		return resolveUnits(r.pool, offered, ids)
	}
	for _, id := range slices.Sorted(slices.Values(ids)) {
		hold := grant.HoldOf(r.name, id)
		i := slices.IndexFunc(offered, func(d node.Device) bool { return d.Name == hold.Card })
		if i < 0 {
			return nil, nil, fmt.Errorf("this node has no device %q in the pool %s", id, r.pool.Name)
		}
		if err := refusal(offered[i]); err != nil {
			return nil, nil, err
		}
		if slices.ContainsFunc(devices, func(d device.Device) bool { return d.Name == hold.Card }) {
			return nil, nil, fmt.Errorf("the container asks for %d devices, but fewer cards than that have a free share; "+
				"ask for no more than the node has cards, or wait for other pods to finish", len(ids))
		}
		devices, holds = append(devices, offered[i].Device), append(holds, hold)
	}
	return devices, holds, nil
}
