package align

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

// fromNode reads a node whose kubelet offers four EFAs, and that has these slices.
func fromNode(t *testing.T, items ...string) (*Machine, error) {
	t.Helper()
	client := fake.NewSimpleClientset(&corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "gpu", UID: "new"},
		Status:     corev1.NodeStatus{Allocatable: corev1.ResourceList{"vpc.amazonaws.com/efa": resource.MustParse("4")}},
	})
	for _, item := range items {
		testkit.Must(t, client.Tracker().Add(slicesOf(t, "items: ["+item+"]")[0]))
	}
	return FromNode(t.Context(), client, "gpu", api.DefaultDriver)
}

func TestNodeHasItsOwnCardsWhateverTheyServe(t *testing.T) {
	m, err := fromNode(t,
		`{metadata: {name: a, ownerReferences: [{kind: Node, uid: old}]}, spec: {driver: fabricwire.io, pool: {generation: 9},
			devices: [attributes: {type: {string: efa}}, attributes: {type: {string: efa}}]}}`,
		`{metadata: {name: b, ownerReferences: [{kind: Node, uid: new}]}, spec: {driver: fabricwire.io, pool: {generation: 1},
			devices: [{attributes: {type: {string: efa}}, taints: [{key: fabricwire.io/serves-limits, effect: NoSchedule}]}]}}`)
	testkit.Must(t, err)
	if len(m.devices[EFA]) != 1 || m.faulty[EFA] {
		t.Errorf("got %+v, want one sound EFA", m)
	}
}

func TestNodeThatLeavesOutCardsIsNoModel(t *testing.T) {
	for _, devices := range []string{"", "attributes: {type: {string: efa}, servingLimitsOnNode: {int: 3}}"} {
		_, err := fromNode(t, "{metadata: {name: a}, spec: {driver: fabricwire.io, devices: ["+devices+"]}}")
		if err == nil || !strings.Contains(err.Error(), "serves limits now") {
			t.Errorf("with the devices [%s]: %v", devices, err)
		}
	}
}

func TestNodeWithoutIndexesGetsOnlyPlainCounts(t *testing.T) {
	devices := strings.Repeat("attributes: {type: {string: efa}}, ", 16)
	m, err := fromNode(t, "{metadata: {name: a}, spec: {driver: fabricwire.io, devices: ["+devices+"]}}")
	testkit.Must(t, err)
	if small, large := outcome(m, Wish{NICs: 4}), outcome(m, Wish{NICs: 16}); small != "4e" || !strings.Contains(large, "upgrade fabricwire") {
		t.Errorf("got %s, and %s", small, large)
	}
}

func TestClaimsTakeTheCardsOfOnePool(t *testing.T) {
	cards := func(pool string, n int) (entries string) {
		for i := range n {
			entries += fmt.Sprintf("attributes: {type: {string: infiniband}, pool: {string: %s}, index: {int: %d}}, ", pool, i)
		}
		return entries
	}
	read := func(entries string) *Machine {
		m, err := fromNode(t, "{metadata: {name: a}, spec: {driver: fabricwire.io, devices: ["+entries+"]}}")
		testkit.Must(t, err)
		return m
	}
	m := read(cards("compute", 10) + cards("storage", 2) + cards("rdma", 1))
	whole, err := m.Plan(Wish{NICs: 10, NICClass: "compute.fabricwire.io"})
	testkit.Must(t, err)
	if text := whole.Manifest("", ""); !strings.Contains(text, "countOnNode.orValue(-1) == 10") || strings.Count(text, "index.orValue(-1) == 1\"") != 1 {
		t.Errorf("for a whole pool:\n%s", text)
	}
	const hint = "--device-class compute.fabricwire.io or storage.fabricwire.io"
	if rest, err := m.Plan(Wish{NICs: 1}); err != nil || !strings.Contains(fmt.Sprint(rest.Caveats), hint) {
		t.Errorf("for the card in no pool: %v and %v", rest.Caveats, err)
	}
	for _, machine := range []*Machine{m, read(cards("compute", 10) + cards("storage", 2))} {
		if _, err := machine.Plan(Wish{NICs: 2}); !strings.Contains(fmt.Sprint(err), hint) {
			t.Errorf("for more cards than are in no pool: %v", err)
		}
	}
}
