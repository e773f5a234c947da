package node

import (
	"slices"
	"time"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
)

// The scheduler keeps one account of a node's cards for claims and another for limits.
// So under [api.Both] the two APIs take turns at each pool.

// turn says which API has a pool. It is zero for an idle pool, which both offer.
type turn struct {
	// api is [api.DRA] or [api.DevicePlugin].
	api api.Mode
	// ends is zero until that API's last holder has ended.
	ends time.Time
}

// turns are by the pool's name.
type turns map[string]turn

// holding says which kinds of holder a pool has.
type holding struct{ claims, limits, limitsViaDRA bool }

func holdingOf(pool api.Pool, devices []Device, use grant.Use) holding {
	var h holding
	for _, d := range devices {
		if d.Pool == pool {
			h.claims = h.claims || use.Claims[d.Name] != ""
			h.limits = h.limits || len(use.Limits[d.Name]) > 0
			h.limitsViaDRA = h.limitsViaDRA || use.LimitsViaDRA[d.Name]
		}
	}
	return h
}

// next returns the turn that follows t. It stays with the first holder's API until the last holder has ended.
func (t turn) next(h holding, now time.Time, delay time.Duration) turn {
	switch {
	case h.limitsViaDRA, h.claims && (t.api == api.DRA || !h.limits):
		return turn{api: api.DRA}
	case h.limits:
		return turn{api: api.DevicePlugin}
	case t.api != "" && t.ends.IsZero():
		return turn{t.api, now.Add(delay)}
	case now.Before(t.ends):
		return t
	}
	return turn{}
}

// divide returns the devices with what each API may not offer, and the turns that follow before.
func divide(devices []Device, in inputs, before turns, now time.Time, delay time.Duration) ([]Device, turns) {
	devices, after := slices.Clone(devices), turns{}
	held := map[string]holding{}
	for i, d := range devices {
		pool := d.Pool.Name
		if _, known := after[pool]; !known {
			held[pool] = holdingOf(d.Pool, devices, in.use)
			after[pool] = before[pool].next(held[pool], now, delay)
		}
		d.NoClaims = whyNoClaims(d.Name, in, after[pool])
		d.NoLimits = whyNoLimits(d, in, after[pool], held[pool])
		d.LimitViaDRA = in.use.LimitsViaDRA[d.Name]
		d.ClaimShares = in.use.Shares[d.Name]
		d.Claimed = d.NoClaims != "" && in.use.Claims[d.Name] != ""
		devices[i] = d
	}
	return devices, after
}

func whyNoClaims(card string, in inputs, t turn) string {
	switch {
	case !in.mode.Claims():
		return "the node is set to serve only limits"
	case in.mode == api.Both && t.api == api.DevicePlugin:
		return "the node's cards serve limits until the last pod with one has ended"
	case len(in.use.Limits[card]) > 0:
		return "a pod holds it through a resource limit"
	}
	return ""
}

func whyNoLimits(d Device, in inputs, t turn, held holding) string {
	card, otherResource := d.Name, in.use.OtherResource(d.Name, d.Pool.Resource)
	switch {
	case !in.mode.Limits():
		return "the node is set to serve only claims"
	case in.use.Unknown:
		return "the node's record of its holders is unreadable, so it is not known which cards are free"
	case held.limitsViaDRA:
		// A restarting kubelet counts that pod's limit against allocatable, and would fail a younger pod of the device plugin.
		return "a pod on the node got its limit through DRA, and the node serves no other limits until that has ended"
	case in.mode == api.Both && t.api == api.DRA:
		return "the node's cards serve claims until the last one has ended"
	case in.use.Claims[card] != "":
		return "claim " + in.use.Claims[card] + " has it"
	case otherResource != "":
		return "a pod holds it through " + otherResource + ", from before it came into the pool " + d.Pool.Name
	case !d.Pool.AllCards && in.use.Surplus(card, d.Pool.Shares):
		return "a pod holds a share of it from before the number of shares was lowered, or allCards turned off"
	}
	return ""
}

// nextEnd returns when the first turn runs out, or the zero time.
func (all turns) nextEnd() time.Time {
	var first time.Time
	for _, t := range all {
		if !t.ends.IsZero() && (first.IsZero() || t.ends.Before(first)) {
			first = t.ends
		}
	}
	return first
}
