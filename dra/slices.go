package dra

import (
	"maps"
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
	taints, shares, dranetAttributes bool
}

var cordonTaint = resourceapi.DeviceTaint{Key: api.CordonTaint, Effect: resourceapi.DeviceTaintEffectNoSchedule}

func taintsOf(d node.Device) []resourceapi.DeviceTaint {
	var taints []resourceapi.DeviceTaint
	if code := d.Condition().Code; code != "" {
		taints = append(taints, resourceapi.DeviceTaint{Key: api.UnhealthyTaint, Value: code, Effect: resourceapi.DeviceTaintEffectNoSchedule})
	}
	if d.Cordon != "" {
		taints = append(taints, cordonTaint)
	}
	if d.NoClaims != "" {
		taints = append(taints, resourceapi.DeviceTaint{Key: api.OtherAPITaint, Effect: resourceapi.DeviceTaintEffectNoSchedule})
	}
	return taints
}

// withoutWithheld is for a cluster without taints. It also counts the healthy verbs devices that it leaves out for the sake of limits.
// A card that a claim has stays: it is not free anyway, and it carries that count.
func withoutWithheld(devices []node.Device) (kept []node.Device, leftOut int64) {
	for _, d := range devices {
		switch {
		case !d.Condition().Healthy(), d.Cordon != "":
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
	byPool, indexes := map[string][]device.Device{}, map[string]int{}
	for _, d := range devices {
		byPool[d.Pool.Name] = append(byPool[d.Pool.Name], d.Device)
	}
	for _, pool := range byPool {
		maps.Copy(indexes, api.Indexes(pool))
	}
	var leftOut int64
	if !form.taints {
		devices, leftOut = withoutWithheld(devices)
	}
	counts, holders := map[string]int64{}, map[string]int{}
	for _, d := range devices {
		counts[d.Pool.Name]++
		holders[d.Name] = d.ClaimShares
	}
	var entries []resourceapi.Device
	for _, d := range devices {
		entry := entryOf(d, form)
		// A selector sees one device at a time, so only this lets a claim for all of them demand a number.
		entry.Attributes[api.CountAttribute] = resourceapi.DeviceAttribute{IntValue: new(counts[d.Pool.Name])}
		entry.Attributes[api.IndexAttribute] = resourceapi.DeviceAttribute{IntValue: new(int64(indexes[d.Name]))}
		if leftOut > 0 && d.Type != device.Neuron {
			entry.Attributes[api.LeftOutAttribute] = resourceapi.DeviceAttribute{IntValue: &leftOut}
		}
		entries = append(entries, entry)
	}
	if len(entries) == 0 {
		// An empty slice tells a node without devices from one without the driver.
		return []resourceslice.Slice{{}}
	}
	var out []resourceslice.Slice
	for chunk := range slices.Chunk(entries, sliceSize) {
		out = append(out, resourceslice.Slice{Devices: idlestFirst(wholeGroupsFirst(chunk), holders)})
	}
	return out
}

// entryOf returns what does not depend on the node's other devices.
func entryOf(d node.Device, form sliceForm) resourceapi.Device {
	entry := resourceapi.Device{Name: d.Name, Attributes: api.AttributesOf(d.Device)}
	entry.Attributes[api.PoolAttribute] = resourceapi.DeviceAttribute{StringValue: &d.Pool.Name}
	if d.Degraded != "" {
		entry.Attributes[api.DegradedAttribute] = resourceapi.DeviceAttribute{BoolValue: new(true)}
	}
	api.AddMultusAttributes(entry.Attributes, d.Device, d.Pool.Resource)
	if form.dranetAttributes {
		api.AddDRANETAttributes(entry.Attributes, d.Device)
	}
	if form.taints {
		entry.Taints = taintsOf(d)
	}
	// The scheduler counts a card's old shares only for as long as it is published as shared, if only with one.
	if form.shares && (d.Pool.Shares > 1 || d.ClaimShares > 0) {
		share(&entry, d.Pool.Shares)
	}
	return entry
}
