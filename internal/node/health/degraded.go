package health

import (
	"fmt"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api/selection"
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
//
// A card's rate is compared within its pool, since storage may use the same cards as compute at a lower rate. One that
// has no like there is compared with the whole node: it may have left a pool that chooses by rate.
func slowCards(devices []device.Device, pools selection.Pools) map[string]string {
	type pooled struct {
		model
		pool int
	}
	// An EFA's rate is a constant of its driver and model, and a software device has its network interface's.
	rated := func(d *device.Device) bool {
		return d.Up() && d.RateGbps > 0 && d.Type != device.EFA && d.VendorID != ""
	}
	// The virtual functions of one parent are one link.
	onNode, inPool, parents := map[model][]float64{}, map[pooled][]float64{}, map[string]bool{}
	for i := range devices {
		d := &devices[i]
		if !rated(d) || d.Parent != "" && parents[d.Parent] {
			continue
		}
		key := pooled{modelOf(d), pools.Index(*d)}
		onNode[key.model], inPool[key] = append(onNode[key.model], d.RateGbps), append(inPool[key], d.RateGbps)
		parents[d.Parent] = true
	}
	reasons := map[string]string{}
	for i := range devices {
		d := &devices[i]
		rates := inPool[pooled{modelOf(d), pools.Index(*d)}]
		if len(rates) < 2 {
			rates = onNode[modelOf(d)]
		}
		if usual := usualRate(rates); rated(d) && d.RateGbps < usual {
			reasons[d.Name] = fmt.Sprintf("its link runs at %g Gb/s, and those of like cards at %g", d.RateGbps, usual)
		} else if link := d.SlowLink; link != nil && d.Up() {
			reasons[d.Name] = fmt.Sprintf("the PCIe link of %s runs at %s, and could at %s", link.Address, link.Current, link.Maximum)
		}
	}
	return reasons
}

// usualRate returns the rate that most links have, and the higher of two that are as common.
func usualRate(rates []float64) (usual float64) {
	links := map[float64]int{}
	for _, rate := range rates {
		if links[rate]++; links[rate] > links[usual] || links[rate] == links[usual] && rate > usual {
			usual = rate
		}
	}
	return usual
}
