package verify

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/cordon"
	"github.com/fabricwire/fabricwire/internal/api/taintrule"
)

const efaResource = "vpc.amazonaws.com/efa"

func testOffer() offer {
	return offer{pools: api.Pools{{Name: "efa", Resource: efaResource, Shares: 1}}, classes: []string{api.EFAClass}}
}

// idleNode offers all its cards through both APIs.
func idleNode(name string, cards int) *nodeFacts {
	entries := make([]entry, cards)
	for i := range entries {
		entries[i] = entry{name: fmt.Sprint("card-", i), pool: "efa", kind: "efa", index: int32(i)}
	}
	amounts := map[corev1.ResourceName]int64{efaResource: int64(cards), corev1.ResourcePods: 110}
	return &nodeFacts{
		name: name, ready: true, slices: []sliceFacts{{entries: entries}}, claimed: map[string]string{},
		capacity: amounts, allocatable: maps.Clone(amounts), used: map[corev1.ResourceName]int64{},
	}
}

func TestAPodAsksForExactlyTheFreeCards(t *testing.T) {
	serveLimits := func(f *nodeFacts, used int64) {
		f.used[efaResource] = used
		for i := range f.slices[0].entries {
			f.slices[0].entries[i].servesLimits = true
		}
	}
	for name, c := range map[string]struct {
		change func(*offer, *nodeFacts)
		want   string
	}{
		"idle":                   {func(*offer, *nodeFacts) {}, "claims 0 1 2 3"},
		"a claim holds one":      {func(_ *offer, f *nodeFacts) { f.claimed["card-1"] = "held" }, "claims 0 2 3"},
		"one is unhealthy":       {func(_ *offer, f *nodeFacts) { f.slices[0].entries[0].fault = "port-down" }, "claims 1 2 3"},
		"one is cordoned":        {func(_ *offer, f *nodeFacts) { f.cordons = cordon.Set{Devices: map[string]string{"card-3": "x"}} }, "claims 0 1 2"},
		"a rule taints one":      {func(o *offer, _ *nodeFacts) { o.rules = []taintrule.Rule{{Name: "r", Device: "card-2"}} }, "claims 0 1 3"},
		"limits hold three":      {func(_ *offer, f *nodeFacts) { serveLimits(f, 3) }, "limit 1"},
		"limits hold all":        {func(_ *offer, f *nodeFacts) { serveLimits(f, 4) }, "held"},
		"no slice":               {func(_ *offer, f *nodeFacts) { f.slices = nil }, "limit 4"},
		"none allocatable":       {func(_ *offer, f *nodeFacts) { f.slices, f.allocatable[efaResource] = nil, 0 }, "unhealthy"},
		"shares":                 {func(o *offer, f *nodeFacts) { serveLimits(f, 1); o.pools[0].Shares, f.allocatable[efaResource] = 3, 12 }, "limit 3"},
		"one unit is all cards":  {func(o *offer, f *nodeFacts) { f.slices, o.pools[0].AllCards, o.pools[0].Shares = nil, true, 4 }, "limit 1"},
		"another has that unit":  {func(o *offer, f *nodeFacts) { serveLimits(f, 1); o.pools[0].AllCards = true }, "held"},
		"the node is cordoned":   {func(_ *offer, f *nodeFacts) { f.cordons.Node = "x" }, "cordoned"},
		"the node is down":       {func(_ *offer, f *nodeFacts) { f.ready = false }, "unavailable"},
		"a pod would be evicted": {func(_ *offer, f *nodeFacts) { f.used[corev1.ResourcePods] = 110 }, "unavailable"},
		"no class":               {func(o *offer, _ *nodeFacts) { o.classes = nil }, "unavailable"},
	} {
		o, facts := testOffer(), idleNode("node", 4)
		c.change(&o, facts)
		s := o.site(facts)
		got := string(s.Cause)
		if len(s.claims) > 0 {
			got += "claims"
		}
		for _, e := range s.claims {
			got += fmt.Sprint(" ", e.index)
		}
		if count := s.limits[efaResource]; count > 0 {
			got += fmt.Sprint("limit ", count)
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAPodOfManyCardsStaysWithinTheAPIsLimitsAndHasNoSecret(t *testing.T) {
	facts := idleNode("node", 40)
	facts.slices[0].entries[0].shares = 3
	facts.allocatable[hugePages], facts.used[hugePages] = 10<<21, 4<<21
	r, s := newRun(Options{}), testOffer().site(facts)
	claims := r.claimsOf(s, metav1.OwnerReference{})
	pod := r.podOf(s, claims, metav1.OwnerReference{})
	main := pod.Spec.Containers[0]
	if len(claims) != 2 || len(claims[0].Spec.Devices.Requests) != 32 || len(claims[1].Spec.Devices.Requests) != 8 || len(main.Resources.Claims) != 2 {
		t.Fatalf("the pod has %v", main.Resources)
	}
	if shares := claims[0].Spec.Devices.Requests[0].Exactly.Capacity.Requests[api.SharesCapacity]; shares.Value() != 3 {
		t.Errorf("it takes %s of 3 shares", &shares)
	}
	if pages := main.Resources.Limits[hugePages]; pages.Value() != 6<<21 {
		t.Errorf("it takes %s of huge pages", &pages)
	}
	if slices.ContainsFunc(main.Command, func(word string) bool { return strings.Contains(word, r.key) }) {
		t.Error("its command has the key")
	}
}
