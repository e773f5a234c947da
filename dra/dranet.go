package dra

import (
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceslice"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/node/health"
)

// awsClass is the DeviceClass of AWS's EFA DRA driver.
const awsClass = "efa.networking.k8s.aws"

// addDRANETAttributes describes each EFA as AWS's DRA driver does too, so that
// selectors and constraints which were written for that still hold.
func addDRANETAttributes(pool []resourceslice.Slice, states []health.State) {
	efas := map[string]device.Device{}
	for _, state := range states {
		if state.Type == device.EFA {
			efas[state.Name] = state.Device
		}
	}
	for _, slice := range pool {
		for _, entry := range slice.Devices {
			d, isEFA := efas[entry.Name]
			if !isEFA {
				continue
			}
			all := entry.Attributes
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
	}
}
