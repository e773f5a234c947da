package health

import (
	"fmt"

	"github.com/fabricwire/fabricwire/device"
)

// model is what cards share that ought to run at one rate. A server often has the same chip on other boards, or on
// another subnet, for a slower storage network.
type model struct {
	kind                         device.Type
	function                     device.Function
	vendor, chip, board, network string
}

func modelOf(d *device.Device) model {
	return model{d.Type, d.Function, d.VendorID, d.DeviceID, d.Board, d.Subnet}
}

// slowCards says why cards that are up are slow, by name, as far as one snapshot shows.
func slowCards(devices []device.Device) map[string]string {
	// An EFA's rate is a constant of its driver and model, and a software device has its network interface's.
	rated := func(d *device.Device) bool {
		return d.Up() && d.RateGbps > 0 && d.Type != device.EFA && d.VendorID != ""
	}
	// links counts each model's links by rate. The virtual functions of one parent are one link.
	links, parents := map[model]map[float64]int{}, map[string]bool{}
	for i := range devices {
		d := &devices[i]
		if !rated(d) || d.Parent != "" && parents[d.Parent] {
			continue
		}
		if links[modelOf(d)] == nil {
			links[modelOf(d)] = map[float64]int{}
		}
		links[modelOf(d)][d.RateGbps]++
		parents[d.Parent] = true
	}
	reasons := map[string]string{}
	for i := range devices {
		d := &devices[i]
		if usual := usualRate(links[modelOf(d)]); rated(d) && d.RateGbps < usual {
			reasons[d.Name] = fmt.Sprintf("its link runs at %g Gb/s, and those of like cards at %g", d.RateGbps, usual)
		} else if link := d.SlowLink; link != nil && d.Up() {
			reasons[d.Name] = fmt.Sprintf("the PCIe link of %s runs at %s, and could at %s", link.Address, link.Current, link.Maximum)
		}
	}
	return reasons
}

// usualRate returns the rate that most links have, and the higher of two that are as common.
func usualRate(links map[float64]int) (usual float64) {
	for rate, count := range links {
		if count > links[usual] || count == links[usual] && rate > usual {
			usual = rate
		}
	}
	return usual
}
