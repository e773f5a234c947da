package api

import (
	"strings"
	"unicode/utf8"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/deviceattribute"

	"github.com/fabricwire/fabricwire/device"
)

// Attributes are those of one device.
type Attributes = map[resourceapi.QualifiedName]resourceapi.DeviceAttribute

// AttributesOf describes a device, in a slice and in a pod's device metadata.
func AttributesOf(d device.Device) Attributes {
	all := make(Attributes, resourceapi.ResourceSliceMaxAttributesAndCapacitiesPerDevice/2)
	set := func(name resourceapi.QualifiedName, value string) {
		// One value that the API refuses would take the whole slice with it.
		if value != "" && len(value) <= resourceapi.DeviceAttributeMaxValueLength && utf8.ValidString(value) {
			all[name] = resourceapi.DeviceAttribute{StringValue: &value}
		}
	}
	set(TypeAttribute, string(d.Type))
	set("ibName", d.IBName)
	set("kernelDriver", d.KernelDriver)
	set("pciDeviceID", d.DeviceID)
	set("pcieSwitch", d.Switch)
	set("firmware", d.Firmware)
	set("netdev", d.Netdev)
	set("pciVendorID", d.VendorID)
	set(FunctionAttribute, string(d.Function))
	set("pciParent", d.Parent)
	set("parentNetdev", d.ParentNetdev)
	set("ibSubnet", d.Subnet)
	set(PKeysAttribute, strings.Join(d.PKeys, ","))
	set(deviceattribute.StandardDeviceAttributePCIBusID, d.Address)
	set(deviceattribute.StandardDeviceAttributePCIeRoot, d.Root)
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

// AddDRANETAttributes describes an EFA as AWS's DRA driver does too, so that
// selectors and constraints which were written for that still hold.
func AddDRANETAttributes(all Attributes, d device.Device) {
	if d.Type != device.EFA {
		return
	}
	all["dra.net/rdma"] = resourceapi.DeviceAttribute{BoolValue: new(true)}
	all["dra.net/pciVendor"] = resourceapi.DeviceAttribute{StringValue: new("Amazon.com, Inc.")}
	all["dra.net/pciDevice"] = resourceapi.DeviceAttribute{StringValue: new("Elastic Fabric Adapter (EFA)")}
	if d.Address != "" {
		all["dra.net/pciAddress"] = resourceapi.DeviceAttribute{StringValue: &d.Address}
		// An EFA's subsystem id is its device id.
		all["dra.net/pciSubsystem"] = resourceapi.DeviceAttribute{StringValue: new(strings.TrimPrefix(d.DeviceID, "0x"))}
	}
	if name, valid := all["ibName"]; valid {
		all["dra.net/rdmaDevice"] = name
	}
	if d.NUMANode != nil {
		all["dra.net/numaNode"] = resourceapi.DeviceAttribute{IntValue: new(int64(*d.NUMANode))}
	}
}
