package grant

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// waitLimit is how long an expected claim keeps its cards from new limits. The kubelet asks again within 90 s.
const waitLimit = 3 * time.Minute

// ErrDamaged refuses a holder while it is not known which cards are free.
var ErrDamaged = errors.New("a claim's state on this node is unreadable, so its devices are not known; " +
	"the kubelet retries, and succeeds once that is rebuilt from the API server or its containers have stopped")

var errLimitsLost = errors.New("this node's record of resource limits is unreadable, so their devices are not known; " +
	"the kubelet retries, and succeeds once that is rebuilt from its own")

// waiter is a claim that the scheduler has allocated, and that the kubelet will ask for again.
type waiter struct {
	Grant *Grant    `json:"grant"`
	Until time.Time `json:"until"`
	// Rebooted is true if it held its cards until the node rebooted.
	Rebooted bool `json:"rebooted,omitempty"`
}

// Expect keeps the cards that a claim held before a reboot from new limits, until it is
// admitted or deleted, or the kubelet has stopped asking for it.
func (l *Ledger) Expect(g *Grant, now time.Time) error { return l.wait(g, now, true) }

// HeldBeforeReboot reports whether a claim is one of those.
func (l *Ledger) HeldBeforeReboot(uid string) bool { return l.waiting[uid].Rebooted }

func (l *Ledger) wait(g *Grant, now time.Time, rebooted bool) error {
	l.waiting[g.UID] = waiter{g, now.Add(waitLimit), rebooted}
	return l.storeLimits()
}

func (l *Ledger) stopWaiting(uid string) error {
	if _, waited := l.waiting[uid]; !waited {
		return nil
	}
	delete(l.waiting, uid)
	return l.storeLimits()
}

// Expire forgets the claims that have been expected for too long.
func (l *Ledger) Expire(now time.Time) error {
	var errs []error
	for uid, w := range l.waiting {
		if now.After(w.Until) {
			errs = append(errs, l.stopWaiting(uid))
		}
	}
	return errors.Join(errs...)
}

// AdmitClaim stores a grant, unless another holder has one of its cards.
//
// A claim that loses to a limit is bound to the node and cannot go elsewhere. So its
// cards are kept from later limits, which would otherwise take them between the kubelet's retries.
func (l *Ledger) AdmitClaim(g *Grant, now time.Time) error {
	switch {
	case len(l.damaged) > 1, len(l.damaged) == 1 && l.damaged[g.UID] == nil:
		return ErrDamaged
	case l.limitsLost:
		return errLimitsLost
	}
	if err := l.limitConflicts(g); err != nil {
		return errors.Join(err, l.wait(g, now, l.HeldBeforeReboot(g.UID)))
	}
	if err := g.Conflicts(l.grants); err != nil {
		return err
	}
	return l.Put(g)
}

// limitConflicts counts a shared card too: the scheduler would count its shares once for each API.
func (l *Ledger) limitConflicts(g *Grant) error {
	taken := map[string][]string{}
	for key, limit := range l.limits {
		card := l.limits.Hold(key).Card
		if !slices.ContainsFunc(g.Holdings, func(h Holding) bool { return h.Device == card && !h.Admin }) {
			continue
		}
		holder := "a pod"
		if limit.Pod != "" {
			holder = podName(limit.Namespace, limit.Pod)
		}
		taken[holder] = append(taken[holder], card)
	}
	var errs []error
	for _, holder := range slices.Sorted(maps.Keys(taken)) {
		cards, cure := slices.Compact(slices.Sorted(slices.Values(taken[holder]))), "the kubelet retries, and succeeds once that pod has ended"
		if slices.ContainsFunc(g.Pods, func(p Pod) bool { return holder == podName(g.Namespace, p.Name) }) {
			cure = "that is the claim's own pod, which must ask for these cards with claims or with limits, not both"
		}
		errs = append(errs, fmt.Errorf("%s holds %s through a resource limit; %s", holder, text.Some(cards, 4), cure))
	}
	return errors.Join(errs...)
}

func podName(namespace, name string) string { return "pod " + namespace + "/" + name }

// AdmitLimit books one container's holds, unless a claim has one of their cards or waits for it, or a limit on another resource has it.
func (l *Ledger) AdmitLimit(holds []Hold, now time.Time) error {
	use, limits := l.Use(now), l.Limits()
	if use.Unknown {
		return errors.New("this node's record of its holders is unreadable, so it is not known which cards are free")
	}
	for _, h := range holds {
		if claim := use.Claims[h.Card]; claim != "" {
			return fmt.Errorf("device %s went to claim %s at the same moment; a new pod is scheduled afresh", h.Card, claim)
		}
		if other := use.OtherResource(h.Card, h.Resource); other != "" {
			return fmt.Errorf("a pod holds device %s through %s; a new pod is scheduled afresh", h.Card, other)
		}
		limits[h.Key()] = Limit{Resource: h.Resource, Booked: now}
	}
	return l.SetLimits(limits)
}

// CheckShares refuses holds that would give a card more of the kubelet's ids than it has shares. The kubelet does not
// know of cards. After a pool has changed, it hands on an earlier id as soon as that id's holder has ended.
func (l *Ledger) CheckShares(holds []Hold, shares int) error {
	ids := map[string][]string{}
	for key := range l.limits {
		h := l.limits.Hold(key)
		ids[h.Card] = append(ids[h.Card], h.ID)
	}
	for _, h := range holds {
		if !slices.Contains(ids[h.Card], h.ID) {
			ids[h.Card] = append(ids[h.Card], h.ID)
		}
		if len(ids[h.Card]) > shares {
			return fmt.Errorf("device %s has no free share until more of the pods from before its pool changed have ended; "+
				"a new pod is scheduled afresh", h.Card)
		}
	}
	return nil
}

// Use is which API has which cards. Admin access only watches, and is not counted.
type Use struct {
	// Claims names, for each card, a claim that holds it or waits for it.
	Claims map[string]string
	// LimitsViaDRA are the cards among those whose pods asked with a resource limit.
	LimitsViaDRA map[string]bool
	// Shares counts, for each card among those, the claims' requests that have only a share of it.
	Shares map[string]int
	// Limits has the holds on each card, in order.
	Limits map[string][]Hold
	// Unknown is true while some holder's cards are not known.
	Unknown bool
}

// Surplus reports whether a limit holds the card by an id that is not one of so many shares, and that the kubelet would not count against it.
func (u Use) Surplus(card string, shares int) bool {
	return slices.ContainsFunc(u.Limits[card], func(h Hold) bool {
		_, share := api.ParseID(h.ID)
		return h.IsUnit() || share > max(shares, 1)
	})
}

// OtherResource names a resource other than that one through which a limit holds the card, or is "".
func (u Use) OtherResource(card, resource string) string {
	for _, h := range u.Limits[card] {
		if h.Resource != "" && h.Resource != resource {
			return h.Resource
		}
	}
	return ""
}

// Use sums the ledger up.
func (l *Ledger) Use(now time.Time) Use {
	use := Use{
		Claims: map[string]string{}, LimitsViaDRA: map[string]bool{}, Shares: map[string]int{}, Limits: map[string][]Hold{},
		Unknown: len(l.damaged) > 0 || l.limitsLost,
	}
	grants := l.All()
	for _, uid := range slices.Sorted(maps.Keys(l.waiting)) {
		if w := l.waiting[uid]; !now.After(w.Until) {
			grants = append(grants, w.Grant)
		}
	}
	for _, g := range grants {
		name, servesLimit := g.String(), g.servesLimit()
		for _, h := range g.Holdings {
			if h.Admin {
				continue
			}
			use.Claims[h.Device] = name
			if h.ShareID != "" {
				use.Shares[h.Device]++
			}
			if servesLimit {
				use.LimitsViaDRA[h.Device] = true
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(l.limits)) {
		h := l.limits.Hold(key)
		use.Limits[h.Card] = append(use.Limits[h.Card], h)
	}
	return use
}
