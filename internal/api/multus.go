package api

import (
	"cmp"
	"path"
	"strings"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/fabricwire/fabricwire/device"
)

// The attributes by which Multus tells a CNI plugin which device a pod has claimed.
const (
	MultusDeviceID     = "k8s.cni.cncf.io/deviceID"
	MultusResourceName = "k8s.cni.cncf.io/resourceName"
)

// AddMultusAttributes offers a card to the NetworkAttachmentDefinitions that name resource, the extended resource of its pool.
// An EFA or a Neuron device has no interface to attach.
func AddMultusAttributes(all Attributes, d device.Device, resource string) {
	// A resource's name may be longer than an attribute's value, and the API would refuse the whole slice.
	if d.Type == device.EFA || d.Type == device.Neuron || resource == "" || len(resource) > resourceapi.DeviceAttributeMaxValueLength {
		return
	}
	// Multus refuses a pod whose limit got a card without an id, even where the CNI plugin reads none. So every card has one.
	id := cmp.Or(d.Address, auxiliaryName(d), d.Name)
	all[MultusDeviceID] = resourceapi.DeviceAttribute{StringValue: &id}
	all[MultusResourceName] = resourceapi.DeviceAttribute{StringValue: &resource}
}

// auxiliaryName returns the name by which CNI plugins know a sub-function, such as mlx5_core.sf.2.
func auxiliaryName(d device.Device) string {
	if name := path.Base(path.Dir(path.Dir(d.SysPath))); strings.Contains(name, ".sf.") {
		return name
	}
	return ""
}
