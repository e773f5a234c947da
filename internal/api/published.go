package api

import (
	"cmp"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"github.com/fabricwire/fabricwire/device"
)

// Published is a device as it is read back from a ResourceSlice.
type Published struct {
	Name string
	Type device.Type
	// Pool is the name of the device's [Pool].
	Pool string
	// Degraded is true for a card that is up but slow, and Cordoned for one that an administrator keeps from new holders.
	Degraded, Cordoned bool
	// Fault is the finding code in a taint that keeps the device from new claims, or "" if it is healthy.
	Fault string
	// ServesLimits is true while the device is kept from claims for the sake of limits, healthy or not.
	ServesLimits bool
	// Shares is 0 for a device that serves one claim.
	Shares int
	// LeftOut is the value of LeftOutAttribute.
	LeftOut int
}

// PublishedOf reads a slice's entry.
func PublishedOf(entry resourceapi.Device) Published {
	shares := entry.Capacity[SharesCapacity].Value
	p := Published{
		Name:     entry.Name,
		Type:     device.Type(ptr.Deref(entry.Attributes[TypeAttribute].StringValue, "")),
		Pool:     PoolOf(entry),
		Degraded: ptr.Deref(entry.Attributes[DegradedAttribute].BoolValue, false),
		Shares:   int(shares.Value()),
		LeftOut:  int(ptr.Deref(entry.Attributes[LeftOutAttribute].IntValue, 0)),
	}
	for _, taint := range entry.Taints {
		switch {
		case !KeepsClaimsOff(taint):
		case taint.Key == OtherAPITaint:
			p.ServesLimits = true
		case taint.Key == CordonTaint:
			p.Cordoned = true
		default:
			p.Fault = cmp.Or(p.Fault, taint.Value, taint.Key, string(taint.Effect))
		}
	}
	return p
}

// IsCard is false for an accelerator that the driver also serves.
func (p Published) IsCard() bool { return p.Type != device.Neuron }

// KeepsClaimsOff reports whether the scheduler obeys a device's taint. It ignores the effects that it does not know.
func KeepsClaimsOff(taint resourceapi.DeviceTaint) bool {
	return taint.Effect == resourceapi.DeviceTaintEffectNoSchedule || taint.Effect == resourceapi.DeviceTaintEffectNoExecute
}
