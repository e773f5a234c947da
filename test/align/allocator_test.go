package align

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/fabricwire/fabricwire/internal/simulate"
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

var celCache = cel.NewCache(16, cel.Features{})

// maxSteps keeps the allocator well inside the scheduler's time-out, by a measure that a busy machine does not change.
const maxSteps = 100_000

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
		must(t, err)
	}
	return claims
}

// allocate runs the scheduler's allocator for one more pod. It returns nil if the pod does not fit beside the others.
func (n *node) allocate(t *testing.T, claims []*resourcev1.ResourceClaim, others ...result) (devices result) {
	t.Helper()
	state := structured.AllocatedState{AllocatedDevices: sets.New[structured.DeviceID](), AggregatedCapacity: structured.NewConsumedCapacityCollection()}
	for _, d := range slices.Concat(others...) {
		state.AllocatedDevices.Insert(structured.MakeDeviceID(d.Driver, d.Pool, d.Device))
	}
	ctx := &stepLimit{Context: t.Context()}
	defer func() { n.mostSteps = max(n.mostSteps, ctx.steps) }()
	// These features, which are on by default, select the implementation that the scheduler uses.
	features := structured.Features{DeviceTaints: true, ConsumableCapacity: true}
	allocator, err := structured.NewAllocator(ctx, features, state, n.classes, n.slices, celCache)
	must(t, err)
	allocations, err := allocator.Allocate(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: lab.NodeName}}, claims)
	if err != nil {
		t.Fatalf("after %d steps: %v", ctx.steps, err)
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

// hardwareOf looks a pod's devices up in the machine itself, so that a wrong attribute cannot hide.
func (n *node) hardwareOf(t *testing.T, pod result) (accelerators []simulate.Function, nics []simulate.NIC) {
	t.Helper()
	addresses := map[string]bool{}
	for _, slice := range n.slices {
		for _, d := range slice.Spec.Devices {
			if slices.ContainsFunc(pod, func(r resourcev1.DeviceRequestAllocationResult) bool { return r.Device == d.Name }) {
				addresses[*d.Attributes[pciBusID].StringValue] = true
			}
		}
	}
	accelerators = slices.DeleteFunc(slices.Clone(n.machine.Others), func(f simulate.Function) bool { return !addresses[f.Address] })
	nics = slices.DeleteFunc(slices.Clone(n.machine.NICs), func(nic simulate.NIC) bool { return !addresses[nic.Address] })
	if len(accelerators)+len(nics) != len(pod) {
		t.Fatalf("not all of %v are in the machine", pod)
	}
	return accelerators, nics
}

// domainOf returns the PCIe root of a function, or its NUMA node on a machine whose GPUs share no root with a card.
func (n *node) domainOf(f simulate.Function) string {
	if n.machine.Name == "g6.48xlarge" {
		return strconv.Itoa(f.NUMANode)
	}
	return rootOf(f)
}

// checkAligned demands that a pod has count GPUs, that it has cards exactly where it has GPUs, and equally many in each place.
func (n *node) checkAligned(t *testing.T, pod result, count int) {
	t.Helper()
	gpus, nics := n.hardwareOf(t, pod)
	rails, want := map[string]int{}, map[string]bool{}
	for _, nic := range nics {
		rails[n.domainOf(nic.Function)]++
	}
	apart := 0
	for _, gpu := range gpus {
		if domain := n.domainOf(gpu); rails[domain] > 0 {
			want[domain] = true
		} else {
			apart++
		}
	}
	mayBeApart := 0
	if n.machine.Name == "g6.48xlarge" {
		mayBeApart = max(0, count-4) // Its one EFA has four GPUs in its NUMA node.
	}
	if len(gpus) != count || apart != mayBeApart || len(want) != len(rails) || !allEqual(rails) {
		t.Errorf("%d GPUs, %d of them apart from the cards %v; want %d, aligned", len(gpus), apart, rails, count)
	}
}

// spareGPUs returns the GPUs that none of the pods has.
func (n *node) spareGPUs(pods []result) (spare result) {
	taken := slices.Concat(pods...)
	for _, gpu := range gpuSlice(n.machine).Spec.Devices {
		if !slices.ContainsFunc(taken, func(r resourcev1.DeviceRequestAllocationResult) bool { return r.Device == gpu.Name }) {
			spare = append(spare, resourcev1.DeviceRequestAllocationResult{Driver: gpuDriver, Pool: lab.NodeName, Device: gpu.Name})
		}
	}
	return spare
}

func (n *node) testEveryGPUCount(t *testing.T) {
	total, cards := len(gpuSlice(n.machine).Spec.Devices), len(n.snapshot.Devices)
	if _, err := n.Try(t, "", n.Kit.Fabricwire, "template", "--node", lab.NodeName, "--gpus", strconv.Itoa(total+1)); err == nil {
		t.Errorf("a template for %d of %d GPUs", total+1, total)
	}
	for count := 1; count <= total; count++ {
		manifest := n.template(t, "--gpus", count)
		claims := n.stored(t, claimsOf(t, manifest, stanzaOf(t, manifest))...)
		pods := n.fill(t, claims)
		if len(pods) == 0 {
			t.Fatalf("%d GPUs do not allocate:\n%s", count, manifest)
		}
		// The allocator works hardest on a node that is one device short.
		last := pods[len(pods)-1]
		for _, missing := range []int{0, len(last) - 1} {
			busy := append(slices.Clone(pods[:len(pods)-1]), last[missing:missing+1], n.spareGPUs(pods))
			if pod := n.allocate(t, claims, busy...); pod != nil && last[missing].Driver == gpuDriver {
				t.Errorf("%d GPUs fit where one is missing", count)
			}
		}
		t.Logf("%d GPUs: at most %d steps", count, n.mostSteps)
		n.mostSteps = 0
		for _, pod := range pods {
			n.checkAligned(t, pod, count)
		}
		each := len(pods[0]) - count
		if want := min(total/count, cards); len(pods) != want || total%count == 0 && len(pods)*each != cards {
			t.Errorf("%d pods of %d GPUs and %d cards fit; want %d, and no card left if no GPU is", len(pods), count, each, want)
		}
	}
}

func (n *node) testEveryNeuronCount(t *testing.T) {
	total, cards := n.machine.Neurons, len(n.machine.NICs)
	published := map[string]resourcev1.Device{}
	for _, d := range n.Devices(t) {
		published[d.Name] = d
	}
	for count := 1; count <= total; count++ {
		// The smallest group that holds them. AWS's group of 1 is one EFA with all its devices.
		name, size := 8, 8
		if count <= total/cards {
			name, size = 1, total/cards
		} else if count <= 4 {
			name, size = 4, 4
		}
		attribute := resourcev1.QualifiedName(fmt.Sprintf("resource.aws.com/devicegroup%d_id", name))
		manifest := n.template(t, "--neuron", count)
		pods := n.fill(t, n.stored(t, claimsOf(t, manifest, stanzaOf(t, manifest))...))
		if want := max(1, min(total/size*(size/count), cards)); len(pods) != want {
			t.Errorf("%d pods of %d devices fit, want %d", len(pods), count, want)
		}
		for _, pod := range pods {
			groups, rails, neurons := sets.New[string](), map[string]int{}, 0
			for _, r := range pod {
				if id := *published[r.Device].Attributes[attribute].StringValue; strings.HasPrefix(r.Device, "neuron-") {
					groups.Insert(id)
					neurons++
				} else {
					rails[id]++
				}
			}
			if neurons != count || len(groups) != (count+size-1)/size || !groups.Equal(sets.KeySet(rails)) || !allEqual(rails) ||
				(len(pod)-count)*total < count*cards {
				t.Errorf("%d devices: %v are not aligned on %s, or lack their share of the EFAs", count, pod, attribute)
			}
		}
	}
}

func allEqual(rails map[string]int) bool {
	return len(slices.Compact(slices.Sorted(maps.Values(rails)))) == 1
}

func (n *node) testPlainCount(t *testing.T) {
	pods := n.fill(t, n.stored(t, lab.Claim("default", "four", lab.Request("efa", lab.EFAClass, 4))))
	for _, pod := range pods {
		_, nics := n.hardwareOf(t, pod)
		if slices.ContainsFunc(nics, func(nic simulate.NIC) bool { return rootOf(nic.Function) != rootOf(nics[0].Function) }) {
			t.Errorf("%v are under several roots", pod)
		}
	}
	if len(pods) != 8 {
		t.Errorf("%d pods fit", len(pods))
	}
}
