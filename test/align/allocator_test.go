package align

import (
	"context"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

type classList []resourcev1.DeviceClass

func (c classList) List() (all []*resourcev1.DeviceClass, _ error) {
	for i := range c {
		all = append(all, &c[i])
	}
	return all, nil
}

func (c classList) Get(name string) (*resourcev1.DeviceClass, error) {
	if i := slices.IndexFunc(c, func(class resourcev1.DeviceClass) bool { return class.Name == name }); i >= 0 {
		return &c[i], nil
	}
	return nil, fmt.Errorf("no class %s", name)
}

// celCache is as small as the scheduler's.
var celCache = cel.NewCache(10, cel.Features{})

// maxSteps bounds the search by a measure that a busy machine does not change. Refusing a count of 8 among 7 devices
// takes 13,700 steps where every order is tried.
const maxSteps = 15_000

// A stepLimit ends an allocation after maxSteps. The allocator checks its context once for each step.
type stepLimit struct {
	context.Context
	steps int
}

func (s *stepLimit) Err() error {
	if s.steps++; s.steps > maxSteps {
		return context.DeadlineExceeded
	}
	return nil
}

// A result is the devices of one pod.
type result = []resourcev1.DeviceRequestAllocationResult

// stored returns claims as the API server would store them, which shows that it takes them.
func (n *node) stored(t *testing.T, claims ...*resourcev1.ResourceClaim) []*resourcev1.ResourceClaim {
	t.Helper()
	for i, claim := range claims {
		var err error
		claims[i], err = n.Client.ResourceV1().ResourceClaims("default").Create(t.Context(), claim, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		testkit.Must(t, err)
	}
	return claims
}

// allocate runs the scheduler's allocator for one more pod. It returns nil if the pod does not fit beside the others.
func (n *node) allocate(t *testing.T, claims []*resourcev1.ResourceClaim, others ...result) (devices result) {
	t.Helper()
	state := structured.AllocatedState{AllocatedDevices: sets.New[structured.DeviceID](), AggregatedCapacity: structured.NewConsumedCapacityCollection()}
	for _, d := range slices.Concat(others...) {
		if id := structured.MakeDeviceID(d.Driver, d.Pool, d.Device); d.ShareID == nil {
			state.AllocatedDevices.Insert(id)
		} else {
			state.AggregatedCapacity.Insert(structured.NewDeviceConsumedCapacity(id, d.ConsumedCapacity))
		}
	}
	ctx := &stepLimit{Context: t.Context()}
	defer func() { n.mostSteps = max(n.mostSteps, ctx.steps) }()
	// These features, which are on by default, select the implementation that the scheduler uses. Without consumable
	// capacity, as in Kubernetes 1.34, it is the one that tries every order of a request's devices.
	features := structured.Features{PrioritizedList: true, DeviceTaints: true, ConsumableCapacity: !n.triesOrders}
	allocator, err := structured.NewAllocator(ctx, features, state, n.classes, n.slices, celCache)
	testkit.Must(t, err)
	allocations, err := allocator.Allocate(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: lab.NodeName}}, claims)
	if err != nil {
		t.Fatalf("after %d steps for %v beside %v: %v", ctx.steps, claims[0].Spec.Devices.Requests, others, err)
	}
	for _, allocation := range allocations {
		devices = append(devices, allocation.Devices.Results...)
	}
	return devices
}

// fill allocates pods until the node is full.
func (n *node) fill(t *testing.T, claims []*resourcev1.ResourceClaim) (pods []result) {
	t.Helper()
	for pod := n.allocate(t, claims); pod != nil; pod = n.allocate(t, claims, pods...) {
		pods = append(pods, pod)
	}
	return pods
}
