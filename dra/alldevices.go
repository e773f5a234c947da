package dra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/node/pools"
)

// allRequest is a request with allocationMode All.
type allRequest struct {
	name string
	// filtered is true if selectors may have left devices out on purpose.
	filtered bool
}

// isWholePool reports whether a DeviceClass is one of the chart's that select all of a pool.
func isWholePool(plan pools.Plan, class string) bool {
	return class == api.AWSClass || slices.ContainsFunc(plan.Pools, func(p pools.Pool) bool { return p.DeviceClass() == class })
}

func allRequests(plan pools.Plan, claim *resourceapi.ResourceClaim) []allRequest {
	var found []allRequest
	add := func(name, class string, mode resourceapi.DeviceAllocationMode, selectors []resourceapi.DeviceSelector) {
		if mode == resourceapi.DeviceAllocationModeAll {
			found = append(found, allRequest{name, len(selectors) > 0 || !isWholePool(plan, class)})
		}
	}
	for _, r := range claim.Spec.Devices.Requests {
		if r.Exactly != nil {
			add(r.Name, r.Exactly.DeviceClassName, r.Exactly.AllocationMode, r.Exactly.Selectors)
		}
		for _, sub := range r.FirstAvailable {
			add(r.Name+"/"+sub.Name, sub.DeviceClassName, sub.AllocationMode, sub.Selectors)
		}
	}
	return found
}

// checkAll refuses a claim for all devices that got fewer than the node should
// have. The scheduler counts only the devices that were published at the time.
func checkAll(ctx context.Context, env *node.Env, claim *resourceapi.ResourceClaim, g *grant.Grant) error {
	for _, request := range allRequests(env.Plan, claim) {
		got := map[string]bool{}
		for _, h := range g.Holdings {
			if h.Request == request.name && !h.Admin {
				got[h.Device] = true
			}
		}
		if len(got) == 0 {
			continue
		}
		now := env.State()
		if !now.Settled {
			return errors.New("this node's devices are still appearing; the kubelet will retry")
		}
		missing := leftOut(now.Devices, got, request.filtered, claim.CreationTimestamp.Time)
		if len(missing) > 0 {
			return fmt.Errorf("request %s asks for all devices but got %d of %d, without %s; once the node is sound, delete the pod so that it is allocated again",
				request.name, len(got), len(got)+len(missing), strings.Join(missing, ", "))
		}
		// The label counts the network's devices only.
		fabric := slices.DeleteFunc(now.Health(), func(s health.State) bool { return s.Type == device.Neuron })
		if request.filtered || !slices.ContainsFunc(fabric, func(s health.State) bool { return got[s.Name] }) {
			continue
		}
		object, err := env.Client.CoreV1().Nodes().Get(ctx, env.NodeName, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("read the node's %s label: %w", api.ExpectedLabel, err)
		}
		// A label that makes no sense is the controller's to report.
		if expected, _ := (readiness.Driver{}).NodeOf(object).Expectation(); len(fabric) < expected {
			return fmt.Errorf("request %s asks for all devices, but the node has %d of the %d that its %s label promises; run `fabricwire doctor` on it",
				request.name, len(fabric), expected, api.ExpectedLabel)
		}
	}
	return nil
}

// leftOut describes the devices that belong with those in got. Selectors are not
// evaluated: under them a device counts only if it is cordoned or has been unhealthy since the
// claim was created, and is like the others in type and in any PCIe root or NUMA
// node that they all share.
func leftOut(devices []node.Device, got map[string]bool, filtered bool, created time.Time) []string {
	held := slices.DeleteFunc(slices.Clone(devices), func(s node.Device) bool { return !got[s.Name] })
	strays := func(s node.Device, same func(a, b node.Device) bool) bool {
		shared := !slices.ContainsFunc(held, func(h node.Device) bool { return !same(h, held[0]) })
		return shared && !same(s, held[0])
	}
	var missing []string
	for _, s := range devices {
		alike := func(h node.Device) bool {
			return h.Pool == s.Pool && (h.Type == s.Type || !filtered)
		}
		if got[s.Name] || !slices.ContainsFunc(held, alike) {
			continue
		}
		if filtered && (s.Healthy() && s.Cordon == "" && !s.Recovered.After(created) ||
			strays(s, func(a, b node.Device) bool { return a.Root == b.Root }) ||
			strays(s, func(a, b node.Device) bool { return reflect.DeepEqual(a.NUMANode, b.NUMANode) })) {
			continue
		}
		reason := cmp.Or(s.Reason, s.OutOfService(), "it was not on offer, or had no free share, when the claim was allocated")
		missing = append(missing, fmt.Sprintf("%s (%s)", s.Name, reason))
	}
	return missing
}
