package node

import (
	"context"
	"slices"
	"time"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node/health"
)

const (
	// portDown is the reason of the Event.
	portDown = "PortDown"
	// joinInterval is how soon a pod is warned that starts on a card whose port is down already.
	joinInterval = 30 * time.Second
)

// warnOfPorts tells each holder once that its card has no active port. Such a card can still be opened, so unlike a
// dead one it stays in the specs, and its containers start.
func (p *Plugin) warnOfPorts(ctx context.Context) error {
	type warning struct{ podUID, card string }
	var warned map[warning]bool
	for {
		state, due := p.env.State(), map[warning]bool{}
		down := slices.DeleteFunc(state.Health(), func(s health.State) bool { return s.Code != health.PortDown })
		var holders []Holder
		var again <-chan time.Time
		if len(down) > 0 {
			holders, again = p.holders(ctx), time.After(joinInterval)
		}
		for _, holder := range holders {
			for _, card := range down {
				w := warning{holder.Pod.UID, card.Name}
				if w.podUID == "" || due[w] || !slices.ContainsFunc(holder.Holdings, func(h grant.Holding) bool { return h.Device == card.Name }) {
					continue
				}
				if due[w] = true; !warned[w] {
					p.env.Events.WarnPods(holder.Namespace, []grant.Pod{holder.Pod}, portDown, "device "+card.Name+" is not usable: "+card.Reason)
				}
			}
		}
		warned = due
		select {
		case <-ctx.Done():
			return nil
		case <-state.Replaced():
		case <-again:
		}
	}
}
