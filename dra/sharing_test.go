package dra

import (
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/node/pools"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

func TestOnlyVerbsDevicesAreSharedAndOnlyOnRequest(t *testing.T) {
	states := []health.State{{Device: device.Device{Name: card0, Type: device.EFA}}, {Device: device.Device{Name: "neuron-0", Type: device.Neuron}}}
	for shares, want := range map[int][]string{1: nil, 3: {card0 + "×3"}} {
		var got []string
		for _, entry := range buildSlices(sharedCardsOf(states, shares), sliceForm{shares: true})[0].Devices {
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
	share, otherRequest := grant.Holding{Request: "a", Device: card0, ShareID: "1"}, grant.Holding{Request: "b", Device: card0, ShareID: "2"}
	if got := sharingSurprises(&grant.Grant{Holdings: []grant.Holding{share, otherRequest}}); len(got) > 0 {
		t.Errorf("two requests on one card: got %q", got)
	}
	if got := sharingSurprises(&grant.Grant{Holdings: []grant.Holding{share, share, share}}); len(got) != 1 || !strings.Contains(got[0], "got "+card0+" more than once") {
		t.Errorf("a count of one card: got %q", got)
	}
}

func TestSharesFromBeforeSharingEndedKeepTheirCard(t *testing.T) {
	r := newRig(t)
	r.restartWith(func(c *node.Config) { c.Plan = pools.Defaults(nil, 2, nil) })
	old, late := r.claim("old", "a="+card0), r.claim("late", "a="+card0)
	old.Status.Allocation.Devices.Results[0].ShareID = new(types.UID("1"))
	r.names(old, "")
	r.restartWith(nil)
	shared := func() (names []string) {
		for _, entry := range buildSlices(r.env.State().Devices, sliceForm{shares: true})[0].Devices {
			if capacity, counted := entry.Capacity[api.SharesCapacity]; counted {
				names = append(names, entry.Name+"×"+capacity.Value.String())
			}
		}
		return names
	}
	if got, refusal := shared(), r.ask(late)[0].GetError(); !slices.Equal(got, []string{card0 + "×1"}) || !strings.Contains(refusal, "still holds "+card0) {
		t.Errorf("the scheduler counts the shares of %q, and a claim for the whole card is told %q", got, refusal)
	}
	r.unprepare(old)
	testkit.Eventually(t, "an exclusive card", func() bool { return len(shared()) == 0 })
	r.names(late, "")
}
