package readiness

import (
	"testing"
	"time"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/fabricwire/fabricwire/internal/api"
)

// cards makes a slice from letters: o is open to claims, l is tainted for limits, x is unhealthy, and X is both.
func cards(letters string, leftOut int64) []Slice {
	unhealthy := resourceapi.DeviceTaint{Key: api.UnhealthyTaint, Value: "port-down", Effect: resourceapi.DeviceTaintEffectNoSchedule}
	limits := resourceapi.DeviceTaint{Key: api.OtherAPITaint, Effect: resourceapi.DeviceTaintEffectNoSchedule}
	slice := &resourceapi.ResourceSlice{}
	for _, letter := range letters {
		d := resourceapi.Device{Name: "card", Taints: map[rune][]resourceapi.DeviceTaint{
			'l': {limits}, 'x': {unhealthy}, 'X': {unhealthy, limits},
		}[letter]}
		if leftOut > 0 {
			d.Attributes = map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{api.LeftOutAttribute: {IntValue: &leftOut}}
		}
		slice.Spec.Devices = append(slice.Spec.Devices, d)
	}
	return []Slice{SliceOf(slice)}
}

func TestEachCardCountsOnce(t *testing.T) {
	for _, c := range []struct {
		name               string
		slices             []Slice
		allocatable        int
		label, offers      api.Mode
		published, healthy int
		cause              string
	}{
		{"idle", cards("oooo", 0), 4, "", api.Both, 4, 4, ""},
		{"claims hold", cards("oooo", 0), 0, "", api.DRA, 4, 4, ""},
		{"limits hold", cards("llll", 0), 4, "", api.DevicePlugin, 4, 4, ""},
		{"limits hold, and the plugin is away", cards("llll", 0), 0, "", api.DevicePlugin, 4, 4, ""},
		{"limits hold, and a card is dead", cards("lllX", 0), 3, "", api.DevicePlugin, 4, 3, "port-down: card"},
		{"both hold", cards("olll", 0), 1, "", api.Both, 4, 4, ""},
		{"without taints, limits hold", cards("", 0), 4, "", api.DevicePlugin, 4, 4, ""},
		{"without taints, both hold", cards("oo", 2), 1, "", api.Both, 4, 4, ""},
		{"without taints, both hold in two slices", append(cards("o", 2), cards("o", 2)...), 1, "", api.Both, 4, 4, ""},
		{"without taints, a claim's cards have yet to return", cards("", 0), 1, "", api.DevicePlugin, 4, 1, ""},
		{"pinned to DRA before allocatable shows it", cards("oooo", 0), 4, api.DRA, api.DRA, 4, 4, ""},
		{"pinned to the device plugin", nil, 4, api.DevicePlugin, api.DevicePlugin, 4, 4, ""},
		{"pinned to the device plugin, and a card is dead", nil, 3, api.DevicePlugin, api.DevicePlugin, 4, 3,
			"the kubelet counts 1 unhealthy device"},
		{"both hold, and a restarting kubelet has deleted the slices", nil, 1, "", api.DevicePlugin, 4, 1, ""},
	} {
		v := Judge(Facts{
			Node:   NodeSummary{Capacity: 4, Allocatable: c.allocatable, ModeLabel: c.label},
			Slices: c.slices, InstalledRule: api.ModeRule{Default: api.Both, ByLabel: true},
		}, time.Now())
		if !v.Ready || v.API != c.offers || v.Published != c.published || v.Healthy != c.healthy || v.Cause != c.cause {
			t.Errorf("%s: got %+v", c.name, v)
		}
	}
}
