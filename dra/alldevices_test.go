package dra

import (
	"testing"
	"time"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/node/health"
)

func TestWhichDevicesAClaimForAllMustHave(t *testing.T) {
	created := time.Unix(1000, 0)
	held := health.State{Device: device.Device{Name: "held", Type: device.InfiniBand}}
	for name, c := range map[string]struct {
		kind           device.Type
		code           string
		recovered      int64
		filtered, want bool
	}{
		"one whose port came up before the claim": {device.InfiniBand, "", 900, true, false},
		"one that recovered after the claim":      {device.InfiniBand, "", 1100, true, true},
		"one too broken to show its type":         {device.Other, "device-unreadable", 0, false, true},
		"one of another class":                    {device.EFA, "driver-not-bound", 0, false, false},
	} {
		other := health.State{Device: device.Device{Name: "other", Type: c.kind}, Code: c.code, Recovered: time.Unix(c.recovered, 0)}
		if got := leftOut(cardsOf([]health.State{held, other}), map[string]bool{"held": true}, c.filtered, created); len(got) > 0 != c.want {
			t.Errorf("%s: missing %v", name, got)
		}
	}
}
