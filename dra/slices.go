package dra

import (
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceslice"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/node"
)

// sliceSize is the API's limit for a slice with a tainted device. Always using it
// keeps a fault from moving devices between slices.
const sliceSize = resourceapi.ResourceSliceMaxDevicesWithAdvancedFeatures

// sliceForm is what the cluster and the administrator allow in a slice.
type sliceForm struct {
	taints, dranetAttributes bool
	shares                   int
}

func taintsOf(d node.Device) []resourceapi.DeviceTaint {
	var taints []resourceapi.DeviceTaint
	if code := d.Condition().Code; code != "" {
		taints = append(taints, resourceapi.DeviceTaint{Key: api.UnhealthyTaint, Value: code, Effect: resourceapi.DeviceTaintEffectNoSchedule})
	}
	if d.NoClaims != "" {
		taints = append(taints, resourceapi.DeviceTaint{Key: api.OtherAPITaint, Effect: resourceapi.DeviceTaintEffectNoSchedule})
	}
	return taints
}

// withoutWithheld is for a cluster without taints. It also counts the healthy verbs devices that it leaves out.
// A card that a claim has stays: it is not free anyway, and it carries that count.
func withoutWithheld(devices []node.Device) (kept []node.Device, leftOut int64) {
	for _, d := range devices {
		switch {
		case !d.Condition().Healthy():
		case d.NoClaims == "" || d.Claimed:
			kept = append(kept, d)
		case d.Type != device.Neuron:
			leftOut++
		}
	}
	return kept, leftOut
}

// buildSlices keeps a withheld device as a tainted entry, so that a claim for
// all devices waits for it. Without taints it can only be left out.
func buildSlices(devices []node.Device, form sliceForm) []resourceslice.Slice {
	// A device that is left out keeps its index, so that no other takes its place in a claim.
	var all []device.Device
	for _, d := range devices {
		all = append(all, d.Device)
	}
	indexes := api.Indexes(all)
	var leftOut int64
	if !form.taints {
		devices, leftOut = withoutWithheld(devices)
	}
	counts := map[api.Class]int64{}
	for _, d := range devices {
		counts[d.Class()]++
	}
	var entries []resourceapi.Device
	for _, d := range devices {
		entry := resourceapi.Device{Name: d.Name, Attributes: api.AttributesOf(d.Device)}
		// A selector sees one device at a time, so only this lets a claim for all of them demand a number.
		entry.Attributes[api.CountAttribute] = resourceapi.DeviceAttribute{IntValue: new(counts[d.Class()])}
		entry.Attributes[api.IndexAttribute] = resourceapi.DeviceAttribute{IntValue: new(int64(indexes[d.Name]))}
		if leftOut > 0 && d.Type != device.Neuron {
			entry.Attributes[api.LeftOutAttribute] = resourceapi.DeviceAttribute{IntValue: &leftOut}
		}
		if form.taints {
			entry.Taints = taintsOf(d)
		}
		if form.dranetAttributes {
			api.AddDRANETAttributes(entry.Attributes, d.Device)
		}
		// A Neuron core serves one process, so those devices stay exclusive.
		// The scheduler counts a card's old shares only for as long as it is published as shared, if only with one.
		if form.shares > 1 && d.Type != device.Neuron || form.shares == 1 && d.Shared {
			share(&entry, form.shares)
		}
		entries = append(entries, entry)
	}
	if len(entries) == 0 {
		// An empty slice tells a node without devices from one without the driver.
		return []resourceslice.Slice{{}}
	}
	var out []resourceslice.Slice
	for chunk := range slices.Chunk(entries, sliceSize) {
		out = append(out, resourceslice.Slice{Devices: wholeGroupsFirst(chunk)})
	}
	return out
}
