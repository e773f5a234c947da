package dra

import (
	"slices"
	"unicode/utf8"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/deviceattribute"
	"k8s.io/dynamic-resource-allocation/resourceslice"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/node/health"
)

const unhealthyTaint = "fabricwire.io/unhealthy"

// sliceSize is the API's limit for a slice with a tainted device. Always using it
// keeps a fault from moving devices between slices.
const sliceSize = resourceapi.ResourceSliceMaxDevicesWithAdvancedFeatures

type attributes = map[resourceapi.QualifiedName]resourceapi.DeviceAttribute

// buildSlices keeps an unhealthy device as a tainted entry, so that a claim for
// all devices waits for it. Without taints it can only be left out.
func buildSlices(states []health.State, taints bool) []resourceslice.Slice {
	if !taints {
		states = slices.DeleteFunc(slices.Clone(states), func(s health.State) bool { return !s.Healthy() })
	}
	counts := map[api.Class]int64{}
	for _, state := range states {
		counts[api.ClassOf(state.Type)]++
	}
	var entries []resourceapi.Device
	for _, state := range states {
		entry := resourceapi.Device{Name: state.Name, Attributes: attributesOf(state.Device)}
		// A selector sees one device at a time, so only this lets a claim for all of them demand a number.
		entry.Attributes["countOnNode"] = resourceapi.DeviceAttribute{IntValue: new(counts[api.ClassOf(state.Type)])}
		if !state.Healthy() {
			entry.Taints = []resourceapi.DeviceTaint{{Key: unhealthyTaint, Value: state.Code, Effect: resourceapi.DeviceTaintEffectNoSchedule}}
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

func attributesOf(d device.Device) attributes {
	all := attributes{}
	for name, value := range map[resourceapi.QualifiedName]string{
		"type":         string(d.Type),
		"ibName":       d.IBName,
		"kernelDriver": d.KernelDriver,
		"pciDeviceID":  d.DeviceID,
		"pcieSwitch":   d.Switch,
		"firmware":     d.Firmware,
		"netdev":       d.Netdev,

		deviceattribute.StandardDeviceAttributePCIBusID: d.Address,
		deviceattribute.StandardDeviceAttributePCIeRoot: d.Root,
	} {
		// One value that the API refuses would take the whole slice with it.
		if value != "" && len(value) <= resourceapi.DeviceAttributeMaxValueLength && utf8.ValidString(value) {
			all[name] = resourceapi.DeviceAttribute{StringValue: &value}
		}
	}
	for name, id := range d.Groups.Attributes() {
		all[resourceapi.QualifiedName(name)] = resourceapi.DeviceAttribute{StringValue: &id}
	}
	if d.RateGbps >= 1 {
		all["rateGbps"] = resourceapi.DeviceAttribute{IntValue: new(int64(d.RateGbps))}
	}
	if d.NUMANode != nil {
		all[deviceattribute.StandardDeviceAttributeNUMANode] = resourceapi.DeviceAttribute{IntValue: new(int64(*d.NUMANode))}
	}
	return all
}
