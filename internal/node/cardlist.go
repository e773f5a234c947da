package node

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/fabricwire/fabricwire/internal/api/cardlist"
	"github.com/fabricwire/fabricwire/internal/host/slow"
	"github.com/fabricwire/fabricwire/internal/node/metrics"
)

// trafficTimeout is how long a card may take to give its counters.
const trafficTimeout = 2 * time.Second

// Cards returns the handler for [cardlist.Path].
func (p *Plugin) Cards() http.Handler {
	return &cardPage{state: p.env.State, holders: p.holders, counters: p.env.Host}
}

type cardPage struct {
	state    func() *State
	holders  func(context.Context) []Holder
	counters metrics.CounterSource
	reads    slow.Reads[cardlist.Traffic]
}

func (c *cardPage) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	state := c.state()
	if !state.Settled {
		http.Error(w, "the plugin is still looking for its cards", http.StatusServiceUnavailable)
		return
	}
	var list cardlist.List
	if query := r.URL.Query(); query.Has(cardlist.PodParameter) {
		list.Cards = c.heldBy(r.Context(), state, query.Get(cardlist.PodParameter))
	} else {
		list.Cards = allCards(state)
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(list) // fails only if the client has gone
}

func cardOf(d Device) cardlist.Card {
	condition := d.Condition()
	return cardlist.Card{
		Name: d.Name, Type: d.Type, IBName: d.IBName, Address: d.Address, Netdev: d.Netdev,
		Fault: condition.Code, Reason: condition.Reason, Degraded: d.Degraded, Cordon: d.Cordon,
	}
}

func allCards(state *State) (cards []cardlist.Card) {
	for _, d := range state.Devices {
		cards = append(cards, cardOf(d))
	}
	for _, s := range state.Host.Skipped {
		if !s.Faulty() && !slices.ContainsFunc(cards, func(card cardlist.Card) bool { return card.Name == s.Name }) {
			cards = append(cards, cardlist.Card{Name: s.Name, Type: s.Type, IBName: s.IBName, Address: s.Address, Skipped: s.Code})
		}
	}
	return cards
}

// heldBy returns a pod's cards with their traffic.
func (c *cardPage) heldBy(ctx context.Context, state *State, podUID string) (cards []cardlist.Card) {
	ctx, cancel := context.WithTimeout(ctx, holdersTimeout)
	defer cancel()
	held, shared := map[string]bool{}, map[string]bool{}
	for _, holder := range c.holders(ctx) {
		for _, h := range holder.Holdings {
			switch {
			case podUID != "" && holder.Pod.UID == podUID:
				held[h.Device] = true
			case !h.Admin:
				shared[h.Device] = true
			}
		}
	}
	readings := map[string]*slow.Read[cardlist.Traffic]{}
	for _, d := range slices.Concat(state.Devices, state.Excluded) {
		if !held[d.Name] {
			continue
		}
		card := cardOf(d)
		card.Shared = shared[d.Name]
		cards = append(cards, card)
		if d.SysPath != "" {
			readings[d.Name] = c.reads.Start(d.Name, func() cardlist.Traffic { return metrics.ReadTraffic(c.counters, d.Device) })
		}
	}
	for i, card := range cards {
		if reading := readings[card.Name]; reading != nil {
			if traffic, done := reading.Within(trafficTimeout); done {
				cards[i].Traffic = &traffic
			}
		}
	}
	return cards
}
