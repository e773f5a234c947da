package dra

import (
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/node/health"
)

func TestSlicesListWholeGroupsFirst(t *testing.T) {
	// A name is a PCIe root and a number; "!" marks a lost card.
	var states []health.State
	for name := range strings.FieldsSeq("a1! b1 a2 c1 b2 c2") {
		state := health.State{Device: device.Device{Name: name, Type: device.EFA, PCI: device.PCI{Root: name[:1]}}}
		if strings.HasSuffix(name, "!") {
			state.Code, state.Reason = "lost", "lost"
		}
		states = append(states, state)
	}
	for taints, want := range map[bool]string{true: "b1 b2 c1 c2 a1! a2", false: "b1 b2 c1 c2 a2"} {
		var got []string
		for _, entry := range buildSlices(cardsOf(states), sliceForm{taints: taints})[0].Devices {
			got = append(got, entry.Name)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("with taints %t: got %v, want %s", taints, got, want)
		}
	}
}
