package node

import (
	"maps"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/taintrule"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node/health"
)

// moment has a letter for each of three EFAs and an InfiniBand card.
type moment struct {
	second int
	// held is by a Claim, a claim's Share, a Limit, a limit through DRA (X), or nobody.
	held string
	// offered is through Both APIs, only to Claims, only to Limits, or not at all.
	offered string
}

func useOf(held string) grant.Use {
	use := grant.Use{
		Claims: map[string]string{}, LimitsViaDRA: map[string]bool{}, Shares: map[string]int{}, Limits: map[string][]grant.Hold{},
		Unknown: strings.Contains(held, "?"),
	}
	for i, holder := range held {
		switch card := string(rune('a' + i)); holder {
		case 'C', 'X':
			use.Claims[card], use.LimitsViaDRA[card] = "ml/claim", holder == 'X'
		case 'S':
			use.Claims[card], use.Shares[card] = "ml/sharer", 1
		case 'L':
			use.Limits[card] = []grant.Hold{grant.HoldOf("", card)}
		}
	}
	return use
}

func TestTheAPIsTakeTurnsAtEachClass(t *testing.T) {
	var states []health.State
	for i, kind := range []device.Type{device.EFA, device.EFA, device.EFA, device.InfiniBand} {
		states = append(states, health.State{Device: device.Device{Name: string(rune('a' + i)), Type: kind}})
	}
	for name, c := range map[string]struct {
		mode    api.Mode
		moments []moment
	}{
		"claims, limits and back": {api.Both, []moment{
			{0, "----", "BBBB"}, {1, "C---", "CCCB"}, {99, "-C--", "CCCB"}, {100, "----", "CCCB"}, {114, "----", "CCCB"}, {115, "----", "BBBB"},
			{116, "L--C", "LLLC"}, {117, "---C", "LLLC"}, {132, "---C", "BBBC"},
		}},
		"a holder in the pause":       {api.Both, []moment{{0, "C---", "CCCB"}, {1, "----", "CCCB"}, {10, "C---", "CCCB"}, {20, "----", "CCCB"}, {34, "----", "CCCB"}}},
		"a limit that slipped in":     {api.Both, []moment{{0, "C---", "CCCB"}, {1, "CL--", "C-CB"}, {2, "-L--", "LLLB"}}},
		"a claim that slipped in":     {api.Both, []moment{{0, "L---", "LLLB"}, {1, "LC--", "L-LB"}, {2, "-C--", "CCCB"}}},
		"a limit through DRA":         {api.Both, []moment{{0, "L---", "LLLB"}, {1, "LX--", "-CCB"}}},
		"an unreadable ledger":        {api.Both, []moment{{0, "?---", "CCCC"}}},
		"pinned to claims":            {api.DRA, []moment{{0, "----", "CCCC"}, {1, "L---", "-CCC"}, {2, "----", "CCCC"}}},
		"pinned to limits":            {api.DevicePlugin, []moment{{0, "C---", "-LLL"}, {1, "----", "LLLL"}}},
		"pinned, beside an old limit": {api.DevicePlugin, []moment{{0, "X---", "---L"}, {1, "----", "LLLL"}}},
	} {
		var current turns
		for _, m := range c.moments {
			var state *State
			state, current = nextState(inputs{plan: defaults, mode: c.mode, use: useOf(m.held)}, states, current, time.Unix(int64(m.second), 0), api.ReturnDelay)
			got := ""
			for _, d := range state.Devices {
				got += map[[2]bool]string{{true, true}: "B", {true, false}: "C", {false, true}: "L", {false, false}: "-"}[[2]bool{d.NoClaims == "", d.NoLimits == ""}]
				if !d.Condition().Healthy() {
					t.Errorf("%s: at %d s %s counts as unhealthy", name, m.second, d.Name)
				}
			}
			if got != m.offered {
				t.Errorf("%s: at %d s with %s: got %s, want %s", name, m.second, m.held, got, m.offered)
			}
		}
	}
}

func TestAStateStandsExactlyIfItWouldBeComputedAgain(t *testing.T) {
	var states []health.State
	for i, kind := range []device.Type{device.EFA, device.EFA, device.InfiniBand} {
		states = append(states, health.State{Device: device.Device{Name: string(rune('a' + i)), Type: kind}})
	}
	random, stood := rand.New(rand.NewPCG(1, 0)), 0
	for _, mode := range []api.Mode{api.Both, api.DRA, api.DevicePlugin} {
		held, now := []byte("---"), time.Unix(0, 0)
		in := inputs{plan: defaults, mode: mode, use: useOf(string(held))}
		state, current := nextState(in, states, nil, now, api.ReturnDelay)
		for range 2000 {
			held[random.IntN(len(held))] = "----CCCCLXS?"[random.IntN(12)]
			use := useOf(string(held))
			now = now.Add(time.Duration(random.IntN(10)) * time.Second)
			stands, sameLimits := state.standsWith(use, in, current, now, api.ReturnDelay), reflect.DeepEqual(use.Limits, in.use.Limits)
			in.use = use
			next, after := nextState(in, states, current, now, api.ReturnDelay)
			if want := sameLimits && reflect.DeepEqual(state, next) && maps.Equal(current, after); stands != want {
				t.Fatalf("under %s with %s: got %t, from\n%+v to\n%+v", mode, held, stands, state, next)
			} else if stands {
				stood++
			}
			state, current = next, after
		}
	}
	if stood == 0 {
		t.Error("no State stood")
	}
}

func TestARuleKeepsLimitsOffTheCardThatItTaints(t *testing.T) {
	states := []health.State{{Device: device.Device{Name: "a", Type: device.EFA}}, {Device: device.Device{Name: "b", Type: device.EFA}}}
	in := inputs{plan: defaults, mode: api.Both, node: "here", rules: []taintrule.Rule{{Name: "repair", Node: "here", Device: "b"}, {Name: "other", Node: "there"}}}
	state, _ := nextState(in, states, nil, time.Unix(0, 0), api.ReturnDelay)
	if a, b := state.Devices[0], state.Devices[1]; a.NoLimits != "" || b.NoLimits != "DeviceTaintRule repair taints it" || b.NoClaims != "" {
		t.Errorf("got %+v and %+v", a, b)
	}
}
