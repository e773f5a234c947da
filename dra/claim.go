package dra

import (
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/fabricwire/fabricwire/internal/grant"
)

// holdingsOf returns the claim's devices of this driver, still without terms.
func holdingsOf(claim *resourceapi.ResourceClaim, driver string) []grant.Holding {
	if claim.Status.Allocation == nil {
		return nil
	}
	var holdings []grant.Holding
	for _, result := range claim.Status.Allocation.Devices.Results {
		if result.Driver != driver {
			continue
		}
		h := grant.Holding{Request: result.Request, Pool: result.Pool, Device: result.Device, Admin: result.AdminAccess != nil && *result.AdminAccess}
		if result.ShareID != nil {
			h.ShareID = string(*result.ShareID)
		}
		holdings = append(holdings, h)
	}
	return holdings
}

// stillAllocated reports whether claim is g's claim, with g's devices.
func stillAllocated(g *grant.Grant, claim *resourceapi.ResourceClaim, driver string) bool {
	return g != nil && g.UID == string(claim.UID) && slices.EqualFunc(g.Holdings, holdingsOf(claim, driver), func(a, b grant.Holding) bool {
		return a.Request == b.Request && a.Pool == b.Pool && a.Device == b.Device && a.ShareID == b.ShareID
	})
}

// grantFor reads an allocated claim. Everything comes from its status, which
// the scheduler wrote, and so tells a class's configuration from a claim's.
func (d *Driver) grantFor(claim *resourceapi.ResourceClaim) (*grant.Grant, error) {
	g := &grant.Grant{
		UID: string(claim.UID), Namespace: claim.Namespace, Name: claim.Name,
		PodClaimName: claim.Annotations[resourceapi.PodResourceClaimAnnotation],
		Pods:         podsOf(claim),
		ViaNRI:       d.options.InjectNRI,
		Holdings:     holdingsOf(claim, d.options.DriverName),
	}
	settled := map[string]grant.Terms{}
	for i, h := range g.Holdings {
		if h.Pool != d.options.NodeName {
			return nil, fmt.Errorf("device %s is on node %s, not %s; delete the pod and let the scheduler place it", h.Device, h.Pool, d.options.NodeName)
		}
		terms, known := settled[h.Request]
		if !known {
			var err error
			if terms, err = d.termsFor(h, claim.Status.Allocation.Devices.Config); err != nil {
				return nil, fmt.Errorf("request %s: %w", h.Request, err)
			}
			settled[h.Request] = terms
		}
		g.Holdings[i].Terms = terms
	}
	return g, nil
}

func podsOf(claim *resourceapi.ResourceClaim) []grant.Pod {
	var pods []grant.Pod
	for _, user := range claim.Status.ReservedFor {
		if user.APIGroup == "" && user.Resource == "pods" {
			pods = append(pods, grant.Pod{Name: user.Name, UID: string(user.UID)})
		}
	}
	return pods
}

// termsFor applies a configuration that names no request to all of them. The schedulers
// of 1.34.0 and 1.34.1 write every class's that way, even in a claim that mixes classes.
func (d *Driver) termsFor(h grant.Holding, configs []resourceapi.DeviceAllocationConfiguration) (grant.Terms, error) {
	var class, claim grant.Config
	for _, c := range configs {
		applies := len(c.Requests) == 0 || slices.Contains(c.Requests, h.Request) || slices.Contains(c.Requests, h.BaseRequest())
		if !applies || c.Opaque == nil || c.Opaque.Driver != d.options.DriverName {
			continue
		}
		into, owner := &claim, "the claim"
		if c.Source == resourceapi.AllocationConfigSourceClass {
			into, owner = &class, "its DeviceClass"
		}
		config, err := grant.ParseConfig(c.Opaque.Parameters.Raw)
		if err != nil {
			return grant.Terms{}, fmt.Errorf("in %s: %w", owner, err)
		}
		*into = into.Overlay(config)
	}
	return d.policy.Terms(class, claim)
}
