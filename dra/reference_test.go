package dra

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/internal/testkit/referencetest"
)

func TestReferenceListsEveryAttribute(t *testing.T) {
	examples := map[string][]string{}
	// Between them, these have every attribute. The first to have one gives its example.
	for _, name := range []string{"p4d.24xlarge", "trn2.48xlarge", "roce", "sriov"} {
		machine, _ := simulate.Lookup(name)
		host, err := device.FromFS(machine.FS()).Scan()
		testkit.Must(t, err)
		first := max(0, slices.IndexFunc(host.Devices, func(d device.Device) bool { return d.Parent != "" }))
		states := []health.State{{Device: host.Devices[first], Degraded: "it is slow"}}
		servingLimits := node.Device{State: states[0], NoClaims: "it serves limits"}
		pool := buildSlices(append(cardsOf(states), servingLimits), sliceForm{dranetAttributes: true})
		for name, value := range pool[0].Devices[0].Attributes {
			var kind, example string
			switch {
			case value.IntValue != nil:
				kind, example = "int", fmt.Sprint(*value.IntValue)
			case value.BoolValue != nil:
				kind, example = "bool", fmt.Sprint(*value.BoolValue)
			default:
				kind, example = "string", *value.StringValue
			}
			if examples[string(name)] == nil {
				examples[string(name)] = []string{kind, referencetest.Code(example)}
			}
		}
	}
	if got := slices.Sorted(maps.Keys(examples)); !slices.Equal(got, slices.Sorted(slices.Values(api.AttributeNames))) {
		t.Errorf("api.AttributeNames, by which lint goes, should be %q", got)
	}
	referencetest.Glossary(t, "Attributes", examples)
}
