package readiness

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/cordon"
	"github.com/fabricwire/fabricwire/internal/api/taintrule"
	"github.com/fabricwire/fabricwire/internal/node/report"
)

// named makes a slice of pci-0, pci-1 and so on from letters: o is open, c is cordoned,
// x is unhealthy, d is degraded, w is withheld for that, and - is left out.
func named(letters string) []Slice {
	taint := func(key, value string) []resourceapi.DeviceTaint {
		return []resourceapi.DeviceTaint{{Key: key, Value: value, Effect: resourceapi.DeviceTaintEffectNoSchedule}}
	}
	slice := &resourceapi.ResourceSlice{}
	for i, letter := range letters {
		if letter != '-' {
			slice.Spec.Devices = append(slice.Spec.Devices, resourceapi.Device{
				Name:       fmt.Sprint("pci-", i),
				Attributes: api.Attributes{api.DegradedAttribute: {BoolValue: new(letter == 'd' || letter == 'w')}},
				Taints: map[rune][]resourceapi.DeviceTaint{
					'c': taint(api.CordonTaint, ""), 'x': taint(api.UnhealthyTaint, "port-down"), 'w': taint(api.UnhealthyTaint, "link-degraded"),
				}[letter],
			})
		}
	}
	return []Slice{SliceOf(slice)}
}

func TestCordonedAndDegradedCardsCountOnce(t *testing.T) {
	now := time.Now()
	one, whole := cordon.Set{Devices: map[string]string{"pci-0": "bad cable"}}, cordon.Set{Node: "rack move"}
	node := func(cordons cordon.Set, capacity, allocatable int) NodeSummary {
		return NodeSummary{Name: "n", Labelled: true, Expected: "4", Cordons: cordons, Capacity: capacity, Allocatable: allocatable}
	}
	old := func(n NodeSummary) NodeSummary { n.BeforeDeviceTaints = true; return n }
	plain, running := node(cordon.Set{}, 0, 0), []Plugin{{Name: "p", Started: now.Add(-time.Hour)}}
	slow := []report.Report{{Code: "link-degraded", Message: "25 Gb/s", Fix: "reseat it", Renewed: now}}
	const cable = "cordoned: pci-0 (bad cable)"
	for name, c := range map[string]struct {
		facts Facts
		// want is the reason, and the numbers of published, healthy and cordoned cards.
		want, cause string
	}{
		"tainted":                    {Facts{Node: node(one, 4, 3), Slices: named("cooo")}, "DevicesCordoned 4 3 1", cable},
		"not tainted yet":            {Facts{Node: node(one, 4, 4), Slices: named("oooo")}, "DevicesCordoned 4 3 1", cable},
		"still tainted":              {Facts{Node: plain, Slices: named("cooo")}, "DevicesCordoned 4 3 1", "the plugin has yet to offer 1 uncordoned device again"},
		"with one to spare":          {Facts{Node: node(one, 0, 0), Slices: named("coooo")}, "DevicesReady 5 4 1", cable},
		"and broken":                 {Facts{Node: node(one, 0, 0), Slices: named("xooo")}, "UnhealthyDevices 4 3 0", "port-down: pci-0; " + cable},
		"beside a broken one":        {Facts{Node: node(one, 0, 0), Slices: named("cxoo")}, "UnhealthyDevices 4 2 1", "port-down: pci-1; " + cable},
		"and under a rule":           {Facts{Node: node(one, 0, 0), Slices: named("cooo"), TaintRules: []taintrule.Rule{{Name: "r", Device: "pci-0"}}}, "DevicesCordoned 4 3 1", cable},
		"no such card":               {Facts{Node: node(one, 0, 0), Slices: named("-oooo")}, "DevicesReady 4 4 0", "cordoned, but not a card that the node offers: pci-0"},
		"whole":                      {Facts{Node: node(whole, 4, 0), Slices: named("cccc")}, "DevicesCordoned 4 0 4", "cordoned: the whole node (rack move)"},
		"left out":                   {Facts{Node: old(node(one, 4, 3)), Slices: named("-ooo")}, "DevicesCordoned 4 3 1", cable},
		"left out, with another":     {Facts{Node: old(node(one, 4, 2)), Slices: named("--oo")}, "TooFewDevices 3 2 1", "the plugin offers only 3 of 4; " + cable},
		"all left out":               {Facts{Node: old(node(whole, 4, 0)), Slices: named("----")}, "DevicesCordoned 4 0 4", "cordoned: the whole node (rack move)"},
		"all left out, no resource":  {Facts{Node: old(node(whole, 0, 0)), Slices: named("----")}, "DevicesCordoned 0 0 0", "cordoned: the whole node (rack move)"},
		"device plugin":              {Facts{Node: node(one, 4, 3)}, "DevicesCordoned 4 3 1", cable},
		"device plugin, still held":  {Facts{Node: node(one, 4, 4)}, "DevicesCordoned 4 3 1", cable},
		"device plugin, with a loss": {Facts{Node: node(one, 4, 2)}, "UnhealthyDevices 4 2 1", "the kubelet counts 1 unhealthy device; " + cable},
		"device plugin, away":        {Facts{Node: node(one, 4, 0), Plugins: running}, "UnhealthyDevices 4 0 0 passing", "the kubelet counts 4 unhealthy devices; " + cable},

		"degraded":                     {Facts{Node: plain, Slices: named("dooo")}, "DevicesReady 4 4 0", "link-degraded: pci-0"},
		"degraded and reported":        {Facts{Node: plain, Slices: named("dooo"), Reports: slow}, "DevicesReady 4 4 0", "link-degraded: 25 Gb/s"},
		"degraded, and too few":        {Facts{Node: old(plain), Slices: named("doo"), Reports: slow}, "TooFewDevices 3 3 0", "the plugin offers only 3 of 4; link-degraded: 25 Gb/s"},
		"degraded, and a restart":      {Facts{Node: plain, Plugins: running, Reports: slow}, "NothingPublished 0 0 0 passing", "plugin pod p runs, but has published nothing"},
		"degraded, for limits":         {Facts{Node: node(cordon.Set{}, 4, 4), Reports: slow}, "DevicesReady 4 4 0", "link-degraded: 25 Gb/s"},
		"degraded and withheld":        {Facts{Node: plain, Slices: named("wooo"), Reports: slow}, "LinkDegraded 4 3 0", "link-degraded: 25 Gb/s"},
		"degraded, withheld, left out": {Facts{Node: old(plain), Slices: named("-ooo"), Reports: slow}, "LinkDegraded 3 3 0", "the plugin offers only 3 of 4; link-degraded: 25 Gb/s"},
	} {
		v := Judge(c.facts, now)
		got := fmt.Sprint(v.Reason, " ", v.Published, v.Healthy, v.Cordoned)
		if v.Passing {
			got += " passing"
		}
		if got != c.want || v.Cause != c.cause || v.Ready != strings.HasPrefix(c.want, DevicesReady) {
			t.Errorf("%s: got %+v", name, v)
		}
	}
}

func TestEachPoolHasItsOwnShares(t *testing.T) {
	driver := Driver{
		Resources: []string{"a/efa", "a/storage", "fabricwire.io/ib-cards"}, Shares: 2,
		ResourceShares: map[string]int{"a/storage": 10, "fabricwire.io/ib-cards": 1},
	}
	node := &corev1.Node{Status: corev1.NodeStatus{Capacity: corev1.ResourceList{
		"a/efa": resource.MustParse("8"), "a/storage": resource.MustParse("20"),
		"rdma/ib": resource.MustParse("63"), "fabricwire.io/ib-cards": resource.MustParse("8"),
	}}}
	if got := driver.NodeOf(node).Capacity; got != 4+2+8 {
		t.Errorf("the node has %d cards", got)
	}
}
