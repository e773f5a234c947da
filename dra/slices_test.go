package dra

import (
	"fmt"
	"io/fs"
	"path"
	"reflect"
	"strings"
	"testing"

	"k8s.io/dynamic-resource-allocation/deviceattribute"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

func TestStandardAttributesEqualTheLibrarys(t *testing.T) {
	for _, name := range simulate.Names() {
		m, _ := simulate.Lookup(name)
		host, err := device.FromFS(m.FS()).Scan()
		testkit.Must(t, err)
		sys, err := fs.Sub(m.FS(), "sys")
		testkit.Must(t, err)
		machine := deviceattribute.WithFS(sys.(fs.ReadLinkFS))
		for _, d := range host.Devices {
			// The library finds no root that lies below Hyper-V's bus.
			if d.Address == "" || !strings.HasPrefix(d.SysPath, "/sys/devices/pci") {
				continue
			}
			bus, _ := deviceattribute.GetPCIBusIDAttribute(d.Address)
			root, err := deviceattribute.GetPCIeRootAttributeByPCIBusID(d.Address, machine)
			testkit.Must(t, err)
			// On a flat machine this fails, and the attribute must be absent.
			numa, _ := deviceattribute.GetNUMANodeAttributeByPCIBusID(d.Address, deviceattribute.ScalarAttribute, machine)
			numa.Name = deviceattribute.StandardDeviceAttributeNUMANode
			for _, want := range []deviceattribute.DeviceAttribute{bus, root, numa} {
				if got := api.AttributesOf(d)[want.Name]; !reflect.DeepEqual(got, want.Value) {
					t.Errorf("%s %s: %s is %v, want %v", name, d.Name, want.Name, &got, &want.Value)
				}
			}
		}
	}
}

func TestUnknownAndOversizedAttributesAreLeftOut(t *testing.T) {
	got := api.AttributesOf(device.Device{Type: device.RoCE, IBName: "\xff", Firmware: strings.Repeat("1", 65), RateGbps: 2.5})
	if len(got) != 2 || *got["type"].StringValue != "roce" || *got["rateGbps"].IntValue != 2 {
		t.Errorf("got %v", got)
	}
}

func TestSlicesSplitAtTheLimitAndTaintOrWithdrawTheUnhealthy(t *testing.T) {
	states := make([]health.State, 129)
	for i := range states {
		states[i].Name = fmt.Sprint("d", i)
	}
	states[0].Code = health.PortDown
	for _, c := range []struct {
		states []health.State
		taints bool
		want   string
	}{
		{states, true, "[64 64 1] [d0=port-down]"},
		{states, false, "[64 64] []"},
		{nil, true, "[0] []"},
	} {
		var sizes []int
		var tainted []string
		for _, slice := range buildSlices(cardsOf(c.states), sliceForm{taints: c.taints}) {
			sizes = append(sizes, len(slice.Devices))
			for _, d := range slice.Devices {
				for _, taint := range d.Taints {
					tainted = append(tainted, d.Name+"="+taint.Value)
				}
			}
		}
		if got := fmt.Sprint(sizes, tainted); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

func TestCountOnNodeIsThatOfThePublishedDevicesOfOneClass(t *testing.T) {
	var states []health.State
	for _, kind := range []device.Type{device.EFA, device.EFA, device.EFA, device.InfiniBand, device.RoCE, device.Neuron} {
		states = append(states, health.State{Device: device.Device{Type: kind}})
	}
	states[0].Code = health.PortDown
	for taints, want := range map[bool]string{true: "[3 3 3 2 2 1]", false: "[2 2 2 2 1]"} {
		var got []int64
		for _, d := range buildSlices(cardsOf(states), sliceForm{taints: taints})[0].Devices {
			got = append(got, *d.Attributes["countOnNode"].IntValue)
		}
		if fmt.Sprint(got) != want {
			t.Errorf("with taints %t: got %v, want %s", taints, got, want)
		}
	}
}

func TestIndexCountsEachTypeByAddressAndSkipsACardThatIsLeftOut(t *testing.T) {
	var states []health.State
	for i, kind := range []device.Type{device.EFA, device.EFA, device.RoCE, device.EFA, device.InfiniBand} {
		address := fmt.Sprintf("0000:%02x:00.0", 0x10*i)
		states = append(states, health.State{Device: device.Device{Name: fmt.Sprint("card-", 9-i), Type: kind, PCI: device.PCI{Address: address}}})
	}
	states[1].Code = health.PortDown
	for taints, want := range map[bool]string{
		true:  "map[card-5:0 card-6:2 card-7:0 card-8:1 card-9:0]",
		false: "map[card-5:0 card-6:2 card-7:0 card-9:0]",
	} {
		got := map[string]int64{}
		for _, d := range buildSlices(cardsOf(states), sliceForm{taints: taints})[0].Devices {
			got[d.Name] = *d.Attributes["index"].IntValue
		}
		if fmt.Sprint(got) != want {
			t.Errorf("with taints %t: got %v, want %s", taints, got, want)
		}
	}
}

func TestCardsThatServeLimitsAreTaintedOrLeftOutAndCounted(t *testing.T) {
	devices := make([]node.Device, 4)
	for i := range devices {
		devices[i].Name, devices[i].NoClaims = fmt.Sprint("d", i), "limits"
	}
	devices[0].Claimed, devices[1].Code = true, health.PortDown
	for taints, want := range map[bool]string{
		true:  "d0 serves-limits; d1 unhealthy serves-limits; d2 serves-limits; d3 serves-limits",
		false: "d0 2",
	} {
		var got []string
		for _, entry := range buildSlices(devices, sliceForm{taints: taints})[0].Devices {
			line := entry.Name
			for _, taint := range entry.Taints {
				line += " " + path.Base(taint.Key)
			}
			if count := entry.Attributes[api.LeftOutAttribute].IntValue; count != nil {
				line += fmt.Sprint(" ", *count)
			}
			got = append(got, line)
		}
		if strings.Join(got, "; ") != want {
			t.Errorf("with taints %t: got %q", taints, got)
		}
	}
}
