package dra

import (
	"context"
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node"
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
func grantFor(env *node.Env, claim *resourceapi.ResourceClaim) (*grant.Grant, error) {
	g := &grant.Grant{
		UID: string(claim.UID), Namespace: claim.Namespace, Name: claim.Name,
		PodClaimName: claim.Annotations[resourceapi.PodResourceClaimAnnotation],
		Pods:         podsOf(claim),
		ViaNRI:       env.InjectNRI,
		Holdings:     holdingsOf(claim, env.DriverName),
	}
	settled := map[string]grant.Terms{}
	for i, h := range g.Holdings {
		if h.Pool != env.NodeName {
			return nil, fmt.Errorf("device %s is on node %s, not %s; delete the pod and let the scheduler place it", h.Device, h.Pool, env.NodeName)
		}
		terms, known := settled[h.Request]
		if !known {
			var err error
			if terms, err = termsFor(env, h, claim.Status.Allocation.Devices.Config); err != nil {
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
func termsFor(env *node.Env, h grant.Holding, configs []resourceapi.DeviceAllocationConfiguration) (grant.Terms, error) {
	var class, claim grant.Config
	for _, c := range configs {
		applies := len(c.Requests) == 0 || slices.Contains(c.Requests, h.Request) || slices.Contains(c.Requests, h.BaseRequest())
		if !applies || c.Opaque == nil || c.Opaque.Driver != env.DriverName {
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
	return env.Policy.Terms(class, claim)
}

func getClaim(ctx context.Context, env *node.Env, namespace, name string) (*resourceapi.ResourceClaim, error) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	return env.Client.ResourceV1().ResourceClaims(namespace).Get(ctx, name, metav1.GetOptions{})
}
