package status

import (
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/fields"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
)

// claimHoldings are the devices that claims hold on a node, by name.
type claimHoldings map[string]claimHolding

type claimHolding struct {
	// claim is one of those that hold the device.
	claim  string
	shares int
}

// limitHoldings are what pods have of the device plugin on a node, by resource.
type limitHoldings map[string]limitHolding

type limitHolding struct {
	pods  []string
	count int
}

func (inv *inventory) readClaims(ctx context.Context) error {
	held := map[string]claimHoldings{}
	claims := readiness.Select[*resourceapi.ResourceClaim]("ResourceClaims", inv.sources.Client.ResourceV1().ResourceClaims(""), "", "")
	_, err := claims.Each(ctx, func(claim *resourceapi.ResourceClaim) {
		if claim.Status.Allocation == nil {
			return
		}
		name := claim.Namespace + "/" + claim.Name
		for _, result := range claim.Status.Allocation.Devices.Results {
			if result.Driver != inv.sources.Driver.Name || ptr.Deref(result.AdminAccess, false) {
				continue
			}
			// A pool has its node's name.
			if held[result.Pool] == nil {
				held[result.Pool] = claimHoldings{}
			}
			taken := result.ConsumedCapacity[api.SharesCapacity]
			held[result.Pool][result.Device] = claimHolding{name, held[result.Pool][result.Device].shares + int(taken.Value())}
		}
	})
	if err == nil {
		inv.claims = held
	}
	return err
}

const (
	// Pods are listed node by node, from the API server's index, if at most one node in fewNodes may serve limits.
	// Beyond that, the requests would cost more than the other nodes' pods do in one list.
	fewNodes = 4
	// podReaders is how many of those requests are in flight.
	podReaders = 16
)

// readLimits finds the pods that hold limits on these nodes. It is the costly read, since no selector picks such pods.
func (inv *inventory) readLimits(ctx context.Context, nodes []string) error {
	held := map[string]limitHoldings{}
	var places []fields.Selector
	for _, node := range nodes {
		held[node] = limitHoldings{}
		places = append(places, fields.OneTermEqualSelector("spec.nodeName", node))
	}
	if len(nodes)*fewNodes > len(inv.nodes) {
		places = []fields.Selector{fields.OneTermNotEqualSelector("spec.nodeName", "")}
	}

	var mu sync.Mutex
	read := func(place fields.Selector) error {
		selector := place.String() + ",status.phase!=Succeeded,status.phase!=Failed"
		pods := readiness.Select[*corev1.Pod]("the pods that hold limits", inv.sources.Client.CoreV1().Pods(""), "", selector)
		_, err := pods.Each(ctx, func(pod *corev1.Pod) {
			mu.Lock()
			defer mu.Unlock()
			if holdings := held[pod.Spec.NodeName]; holdings != nil {
				holdings.add(pod, inv.resources)
			}
		})
		return err
	}
	var readers []func() error
	for share := range slices.Chunk(places, len(places)/podReaders+1) {
		readers = append(readers, func() error {
			for _, place := range share {
				if err := read(place); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := together(readers)
	if err == nil {
		inv.limits = held
	}
	return err
}

// add leaves out a limit that is served through DRA, which has a claim and counts as that.
func (h limitHoldings) add(pod *corev1.Pod, resources map[string]api.Pool) {
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	if claimed := pod.Status.ExtendedResourceClaimStatus; claimed != nil {
		for _, mapping := range claimed.RequestMappings {
			delete(requests, corev1.ResourceName(mapping.ResourceName))
		}
	}
	for name := range resources {
		if quantity := requests[corev1.ResourceName(name)]; !quantity.IsZero() {
			h[name] = limitHolding{append(h[name].pods, pod.Namespace+"/"+pod.Name), h[name].count + int(quantity.Value())}
		}
	}
}

// allocated counts the node's cards that have a holder of either kind. It returns nil if a kind that could have
// one was not read.
func (inv *inventory) allocated(facts readiness.Facts, v readiness.Verdict) *int {
	node, limitsMayHold := facts.Node, facts.LimitsMayHold() || mayStrandLimits(facts)
	onlyLimits := facts.LimitsMayHold() && len(inv.slices[node.Name]) == 0
	if inv.claims == nil && !onlyLimits || inv.limits == nil && limitsMayHold {
		return nil
	}
	claimed := 0
	for name := range inv.claims[node.Name] {
		if !slices.Contains(inv.accelerators[node.Name], name) {
			claimed++
		}
	}
	limited := 0
	for name, held := range inv.limits[node.Name] {
		pool, cards := inv.resources[name], inv.offers[node.Name][name].cards
		switch {
		case isNeuron(pool):
		case cards == 0:
			limited += held.count
		case pool.AllCards:
			limited += cards
		default:
			// The device plugin gives out the least shared cards first, so each share is another card until all have one.
			limited += min(held.count, cards)
		}
	}
	if v.Published == 0 {
		// Without a plugin, nothing tells how many cards the node has.
		return new(claimed + limited)
	}
	// A claim that has lost a race is allocated a card that a limit holds.
	return new(max(claimed, min(claimed+limited, v.Published)))
}
