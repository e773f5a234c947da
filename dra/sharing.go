package dra

import (
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
)

const sharingUnavailable = "shares have no effect on claims and each card serves one claim, because this cluster lacks consumable capacity; " +
	"use Kubernetes 1.36 or later with the feature gate DRAConsumableCapacity on, and restart the driver"

// share lets up to n claims hold a device.
func share(entry *resourceapi.Device, n int) {
	count := func(n int) *resource.Quantity { return resource.NewQuantity(int64(n), resource.DecimalSI) }
	entry.AllowMultipleAllocations = new(true)
	entry.Capacity = map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{api.SharesCapacity: {
		Value: *count(n),
		// The scheduler wants room even for admin access, so a monitor reaches a full card only by asking for none.
		RequestPolicy: &resourceapi.CapacityRequestPolicy{
			Default: count(1), ValidRange: &resourceapi.CapacityRequestPolicyRange{Min: count(0), Step: count(1)},
		},
	}}
}

// checkShares keeps ordinary claims from getting past the limit by asking for no share.
func checkShares(claim *resourceapi.ResourceClaim, driver string) error {
	if claim.Status.Allocation == nil {
		return nil
	}
	for _, result := range claim.Status.Allocation.Devices.Results {
		taken, counted := result.ConsumedCapacity[api.SharesCapacity]
		admin := result.AdminAccess != nil && *result.AdminAccess
		if result.Driver == driver && counted && taken.Sign() <= 0 && !admin {
			return fmt.Errorf("request %s asks for %s shares of %s, which only admin access may; ask for at least 1", result.Request, &taken, result.Device)
		}
	}
	return nil
}

// sharingSurprises describes what the scheduler allows but g's author will not expect.
func sharingSurprises(g *grant.Grant) []string {
	var surprises []string
	for i, h := range g.Holdings {
		if h.Admin {
			continue
		}
		// Older schedulers fill a request for several cards with shares of one.
		if slices.ContainsFunc(g.Holdings[:i], func(before grant.Holding) bool { return before.Request == h.Request && before.Device == h.Device }) {
			surprises = append(surprises, fmt.Sprintf("request %s of claim %s got %s more than once, and so fewer cards than it asked for; "+
				"upgrade Kubernetes, or give the claim the constraint distinctAttribute: resource.kubernetes.io/pciBusID", h.Request, g, h.Device))
		}
	}
	return slices.Compact(surprises)
}
