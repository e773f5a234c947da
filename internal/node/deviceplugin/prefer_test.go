package deviceplugin

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

func statesOf(t *testing.T, machine string) (states []node.Device) {
	m, err := simulate.Lookup(machine)
	testkit.Must(t, err)
	host, err := device.FromFS(m.FS()).Scan()
	testkit.Must(t, err)
	for _, d := range host.Devices {
		states = append(states, node.Device{State: health.State{Device: d}})
	}
	return states
}

func idsOf(states []node.Device, shares int) (ids []string) {
	for _, d := range offerShares(states, shares) {
		ids = append(ids, d.GetID())
	}
	return ids
}

// spread counts the ids by card, PCIe root and NUMA node.
func spread(states []node.Device, ids []string) (cards map[string]int, roots map[place]int, numa map[int]int) {
	cards, roots, numa = map[string]int{}, map[place]int{}, map[int]int{}
	places := placesOf(states, nil)
	for _, id := range ids {
		name, _ := api.ParseID(id)
		at := places[slices.IndexFunc(places, func(p placed) bool { return p.name == name })].place
		cards[name]++
		roots[at]++
		numa[at.numa]++
	}
	return cards, roots, numa
}

func without(ids, taken []string) []string {
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return slices.Contains(taken, id) })
}

func TestSmallRequestsLeaveWholeGroupsForLargeOnes(t *testing.T) {
	states := statesOf(t, "p5.48xlarge")
	free := idsOf(states, 1)
	for _, c := range []struct{ size, roots, numa int }{{1, 1, 1}, {4, 1, 1}, {2, 1, 1}, {16, 4, 1}, {1, 1, 1}, {8, 2, 1}} {
		got := prefer(placesOf(states, nil), free, nil, c.size)
		if cards, roots, numa := spread(states, got); len(cards) != c.size || len(roots) != c.roots || len(numa) != c.numa {
			t.Fatalf("%+v: got %v", c, roots)
		}
		free = without(free, got)
	}
}

func TestPairOnAP4dSharesANUMANode(t *testing.T) {
	states := statesOf(t, "p4d.24xlarge")
	if _, _, numa := spread(states, prefer(placesOf(states, nil), idsOf(states, 1)[1:], nil, 2)); len(numa) != 1 {
		t.Errorf("got %v", numa)
	}
}

func TestRequiredCardsAreJoinedByTheirGroup(t *testing.T) {
	states := statesOf(t, "p5.48xlarge")
	all := idsOf(states, 1)
	got := prefer(placesOf(states, nil), all, all[21:22], 4)
	if _, roots, _ := spread(states, got); len(got) != 4 || len(roots) != 1 || !slices.Contains(got, all[21]) {
		t.Errorf("got %v", got)
	}
}

func TestSharesGoToTheLeastSharedCards(t *testing.T) {
	states := statesOf(t, "p4d.24xlarge")
	free, taken := idsOf(states, 3), []string(nil)
	for range 8 {
		taken = append(taken, prefer(placesOf(states, nil), without(free, taken), nil, 1)...)
	}
	cards, _, _ := spread(states, taken)
	for _, s := range states {
		if cards[s.Name] != 2 {
			t.Fatalf("the cards have %v holders", cards)
		}
	}
}

func TestAnyFreeSetGivesDifferentCardsInTheFewestGroups(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, machine := range []string{"p5.48xlarge", "p6-b200.48xlarge", "infiniband", "roce"} {
		states := statesOf(t, machine)
		for range 200 {
			shares := 1 + random.IntN(2)
			free := slices.DeleteFunc(idsOf(states, shares), func(string) bool { return random.IntN(3) == 0 })
			freeCards, freeRoots, _ := spread(states, free)
			size := 1 + random.IntN(len(states))
			got := prefer(placesOf(states, nil), free, nil, size)
			cards, roots, _ := spread(states, got)
			if len(got) != min(size, len(freeCards)) || len(cards) != len(got) || len(without(got, free)) > 0 {
				t.Fatalf("%d of %v: got %v", size, free, got)
			}
			var sizes []int
			for _, n := range freeRoots {
				sizes = append(sizes, -n)
			}
			slices.Sort(sizes)
			fewest := 0
			for left := len(got); left > 0; fewest++ {
				left += sizes[fewest]
			}
			if shares == 1 && len(roots) != fewest {
				t.Fatalf("%d of %v: got %v, and %d groups would do", size, freeRoots, roots, fewest)
			}
		}
	}
}

func TestGroupsGoInTheOrderOfTheirGPUs(t *testing.T) {
	m, err := simulate.Lookup("p5.48xlarge")
	testkit.Must(t, err)
	host, err := device.FromFS(m.FS()).Scan()
	testkit.Must(t, err)
	// So that the cards' own order is of no help.
	gpus, states := slices.Clone(host.Accelerators), statesOf(t, m.Name)
	slices.Reverse(states)
	free := idsOf(states, 1)
	for _, size := range []int{4, 8, 8, 12} {
		got := prefer(placesOf(states, host.Accelerators), free, nil, size)
		roots := map[string]int{}
		for _, id := range got {
			d, _ := host.Find(id)
			roots[d.Root]++
		}
		for _, gpu := range gpus[:size/4] {
			if roots[gpu.Root] != 4 {
				t.Fatalf("%d cards are in %v, and the next GPU in %s", size, roots, gpu.Root)
			}
		}
		free, gpus = without(free, got), gpus[size/4:]
	}
}

func TestAnIdleCardIsTakenBeforeTwoSharedOnesOfOneGroup(t *testing.T) {
	states := statesOf(t, "p5.48xlarge")
	idle := states[31].Name
	free := []string{api.ID(states[0].Name, 2), api.ID(states[1].Name, 2), idle, api.ID(idle, 2)}
	if got := prefer(placesOf(states, nil), free, nil, 2); len(got) != 2 || !slices.Contains(got, idle) {
		t.Errorf("got %v, without %s", got, idle)
	}
}
