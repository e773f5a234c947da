package dra

import (
	"errors"
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/node"
)

// checkInService refuses a new claim a card that the administrator has taken out of service, as the scheduler
// may have allocated it a moment before the slice said so. Admin access may have it, and so may a claim that tolerates the taint.
func checkInService(state *node.State, claim *resourceapi.ResourceClaim, driver string) error {
	if state.Mode == "" {
		return errors.New("this node's cordons have not been read from the API server yet; the kubelet will retry")
	}
	results := claim.Status.Allocation.Devices.Results
	for _, d := range state.Excluded {
		if slices.ContainsFunc(results, func(r resourceapi.DeviceRequestAllocationResult) bool {
			return r.Driver == driver && r.Device == d.Name
		}) {
			return fmt.Errorf("device %s is excluded on this node; delete the pod so that it gets another", d.Name)
		}
	}
	for i := range state.Devices {
		d := &state.Devices[i]
		if d.OutOfService() == "" {
			continue
		}
		for _, r := range results {
			if r.Driver == driver && r.Device == d.Name && !ptr.Deref(r.AdminAccess, false) && !tolerates(r, taintsOf(*d)) {
				return fmt.Errorf("device %s takes no new claims (%s); delete the pod so that it gets another", d.Name, d.OutOfService())
			}
		}
	}
	return nil
}

// tolerates leaves the taint for limits to the ledger.
func tolerates(r resourceapi.DeviceRequestAllocationResult, taints []resourceapi.DeviceTaint) bool {
	return !slices.ContainsFunc(taints, func(taint resourceapi.DeviceTaint) bool {
		matches := func(t resourceapi.DeviceToleration) bool { return resourceclaim.ToleratesTaint(t, taint) }
		return taint.Key != api.OtherAPITaint && !slices.ContainsFunc(r.Tolerations, matches)
	})
}
