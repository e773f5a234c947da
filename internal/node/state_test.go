package node

import (
	"testing"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
)

func TestOnlySharesMayChangeWithoutASyncOfFiles(t *testing.T) {
	before := &State{Devices: []Device{{ClaimShares: 1}}, replaced: make(chan struct{})}
	if after := (&State{Devices: []Device{{ClaimShares: 2}}}); !after.differsOnlyInShares(before) || before.Devices[0].ClaimShares != 1 {
		t.Errorf("one more share counts as news, or the State was changed to %+v", before)
	}
	for _, after := range []*State{
		{Devices: []Device{{ClaimShares: 2, Cordon: "repair"}}},
		{Devices: before.Devices, Mode: api.DRA},
		{Devices: before.Devices, Host: device.Snapshot{Devices: []device.Device{{Name: "new"}}}},
	} {
		if after.differsOnlyInShares(before) {
			t.Errorf("%+v is no news", after)
		}
	}
}
