package dra

import (
	"slices"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node/health"
)

func TestOnlyVerbsDevicesAreSharedAndOnlyOnRequest(t *testing.T) {
	states := []health.State{{Device: device.Device{Name: card0, Type: device.EFA}}, {Device: device.Device{Name: "neuron-0", Type: device.Neuron}}}
	for shares, want := range map[int][]string{0: nil, 1: nil, 3: {card0 + "×3"}} {
		var got []string
		for _, entry := range buildSlices(cardsOf(states), sliceForm{shares: shares})[0].Devices {
			if capacity := entry.Capacity[api.SharesCapacity]; entry.AllowMultipleAllocations != nil || len(entry.Capacity) > 0 {
				got = append(got, entry.Name+"×"+capacity.Value.String())
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("with %d shares, %q are shared; want %q", shares, got, want)
		}
	}
}

func TestAHolderIsToldOfSharingThatItDidNotAskFor(t *testing.T) {
	holding := func(holdings ...grant.Holding) *grant.Grant { return &grant.Grant{Holdings: holdings} }
	whole := grant.Holding{Request: "a", Device: card0}
	share, otherRequest, monitor := whole, whole, whole
	share.ShareID = "1"
	otherRequest.ShareID, otherRequest.Request = "2", "b"
	monitor.ShareID, monitor.Admin = "3", true
	for name, c := range map[string]struct {
		own, other *grant.Grant
		want       string
	}{
		"two shares":              {holding(share), holding(share), ""},
		"two requests":            {holding(share, otherRequest), holding(), ""},
		"beside a monitor":        {holding(whole), holding(monitor), ""},
		"another card":            {holding(grant.Holding{Device: card1}), holding(share), ""},
		"a count of one card":     {holding(share, share, share), holding(), "got " + card0 + " more than once"},
		"after sharing has ended": {holding(whole), holding(share), "does not have " + card0 + " to itself"},
	} {
		got := sharingSurprises(c.own, []*grant.Grant{c.own, c.other})
		if len(got) != min(1, len(c.want)) || !strings.Contains(strings.Join(got, ""), c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
