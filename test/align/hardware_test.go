package align

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fabricwire/fabricwire/internal/simulate"
)

// hardwareOf looks a pod's devices up in the machine itself, so that a wrong attribute cannot hide.
func (n *node) hardwareOf(t *testing.T, pod result) (accelerators []simulate.Function, nics []simulate.NIC) {
	t.Helper()
	addresses := map[string]bool{}
	for _, d := range n.published(pod) {
		addresses[*d.Attributes[pciBusID].StringValue] = true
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

// checkLinked demands that a pod has count Neuron devices in as few of the smallest groups as hold them, and its part
// of the EFAs, equally many in each of those groups.
func (n *node) checkLinked(t *testing.T, pod result, count int) {
	t.Helper()
	total, cards := n.machine.Neurons, len(n.machine.NICs)
	// AWS's group of 1 is one EFA with all its devices.
	name, size := 8, 8
	if count <= total/cards {
		name, size = 1, total/cards
	} else if count <= 4 {
		name, size = 4, 4
	}
	attribute := resourcev1.QualifiedName(fmt.Sprintf("resource.aws.com/devicegroup%d_id", name))
	groups, rails, neurons := sets.New[string](), map[string]int{}, 0
	for _, d := range n.published(pod) {
		if id := *d.Attributes[attribute].StringValue; strings.HasPrefix(d.Name, "neuron-") {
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

// published returns the slices' entries for a pod's devices.
func (n *node) published(pod result) (devices []resourcev1.Device) {
	for _, slice := range n.slices {
		for _, d := range slice.Spec.Devices {
			if slices.ContainsFunc(pod, func(r resourcev1.DeviceRequestAllocationResult) bool { return r.Device == d.Name }) {
				devices = append(devices, d)
			}
		}
	}
	return devices
}

func allEqual(rails map[string]int) bool {
	return len(slices.Compact(slices.Sorted(maps.Values(rails)))) == 1
}
