package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/cordon"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
)

// A pooled node has three cards in the pool ib, whose unit gives them all, and two in storage, with 10 shares each.
type pooled struct {
	// cards has a letter for each: o is open, l is tainted for limits, c is cordoned, and - is left out. Empty is no slice.
	cards string
	// units, counted and storage are allocatable.
	units, counted, storage int
	// held is the requests of a running pod.
	held string
}

func (p pooled) client(t *testing.T, more ...runtime.Object) *fake.Clientset {
	class := func(name, test, records string) runtime.Object {
		return decode[resourceapi.DeviceClass](t, fmt.Sprintf(`{metadata: {name: %s.fabricwire.io, annotations: {fabricwire.io/api: both, %s}},
			spec: {selectors: [cel: {expression: 'device.driver == "fabricwire.io" && device.attributes["fabricwire.io"].?pool.orValue(%s) == "%[1]s"'}]}}`,
			name, records, test))
	}
	gpu := decode[corev1.Node](t, fmt.Sprintf(`{metadata: {name: gpu, labels: {fabricwire.io/expected-devices: "5"}}, status: {
		capacity: {rdma/ib: 63, fabricwire.io/ib-cards: 3, rdma/storage: 20}, allocatable: {rdma/ib: %d, fabricwire.io/ib-cards: %d, rdma/storage: %d}}}`,
		p.units, p.counted, p.storage))
	published := slice("gpu", slices.Repeat([]string{"infiniband"}, len(p.cards))...)
	var entries []resourceapi.Device
	for i, d := range published.Spec.Devices {
		d.Attributes[api.PoolAttribute] = resourceapi.DeviceAttribute{StringValue: &[]string{"ib", "storage"}[i/3]}
		if key := map[byte]string{'l': api.OtherAPITaint, 'c': api.CordonTaint}[p.cards[i]]; key != "" {
			d.Taints = []resourceapi.DeviceTaint{{Key: key, Effect: resourceapi.DeviceTaintEffectNoSchedule}}
		}
		if p.cards[i] == 'c' {
			gpu.Annotations = map[string]string{cordon.DevicePrefix + d.Name: "bad \x1b[2Jcable"}
		}
		if p.cards[i] != '-' {
			d.Attributes[api.LeftOutAttribute] = resourceapi.DeviceAttribute{IntValue: new(int64(strings.Count(p.cards, "-")))}
			entries = append(entries, d)
		}
	}
	if published.Spec.Devices = entries; p.cards != "" {
		more = append(more, published)
	}
	return fake.NewSimpleClientset(append(more, gpu,
		class("ib", `""`, `fabricwire.io/pool: ib, fabricwire.io/resource-name: rdma/ib, fabricwire.io/shares: "63", fabricwire.io/all-cards: "true"`),
		class("storage", `""`, `fabricwire.io/pool: storage, fabricwire.io/resource-name: rdma/storage, fabricwire.io/shares: "10"`),
		class("rdma", `"rdma"`, `fabricwire.io/resource-name: rdma/hca`),
		decode[corev1.Pod](t, "{metadata: {name: mpi, namespace: ns}, spec: {nodeName: gpu, containers: [resources: {requests: {"+p.held+"}}]}}"))...)
}

func TestPoolsCountEachCardOnce(t *testing.T) {
	for p, want := range map[pooled]string{
		{"ooooo", 63, 3, 20, ""}:                         "Ready both 5 5 0",
		{"llloo", 63, 3, 20, "rdma/ib: 1"}:               "Ready both 5 5 3",
		{"---oo", 63, 3, 20, "rdma/ib: 1"}:               "Ready both 5 5 3",
		{"oooll", 63, 3, 20, "rdma/storage: 7"}:          "Ready both 5 5 2",
		{"", 63, 3, 20, "rdma/ib: 2, rdma/storage: 1"}:   "Ready device-plugin 5 5 4",
		{"-----", 63, 3, 20, "rdma/ib: 1, rdma/hca: 0 "}: "Ready device-plugin 5 5 3",
		{"coooo", 0, 2, 20, ""}:                          "NotReady both 5 4 0",
	} {
		if got := describe(t, p.client(t), readiness.Driver{}, Options{}).Nodes[0].summary(); got != want {
			t.Errorf("%+v: got %s, want %s", p, got, want)
		}
	}
	row := describe(t, pooled{cards: "coooo"}.client(t), readiness.Driver{}, Options{}).Nodes[0]
	if row.Reason != readiness.DevicesCordoned || row.Cordoned != 1 || !slices.Equal(row.Cordons, []Cordon{{"pci-0", `bad \x1b[2Jcable`}}) {
		t.Errorf("got %+v", row)
	}
}

func TestWhyAPodWaitsForAPool(t *testing.T) {
	const cable = "\n    cordoned: pci-0 (bad \\x1b[2Jcable)"
	idle, cordoned, underUnit := pooled{"ooooo", 63, 3, 20, ""}, pooled{"coooo", 0, 2, 20, ""}, pooled{"llloo", 63, 3, 20, "rdma/ib: 63"}
	for _, c := range []struct {
		node               pooled
		limit, class, rest string
		want               string
	}{
		{node: idle, limit: "rdma/ib: 1", want: "gpu has enough free devices"},
		{node: idle, limit: "rdma/hca: 1", want: "gpu has no device of rdma/hca"},
		{node: idle, limit: "rdma/storage: 21", want: "gpu has 20 free of the 21 needed"},
		{node: underUnit, limit: "rdma/ib: 1", want: "gpu has 0 free of the 1 needed\n    held by ns/mpi"},
		{node: cordoned, limit: "rdma/ib: 1", want: "gpu offers no rdma/ib, which stands for all 3 cards of pool ib, while it can hand out only 2" + cable},
		{node: pooled{"ooooo", 0, 0, 20, ""}, limit: "rdma/ib: 1", want: "gpu still serves claims"},
		{node: idle, class: "rdma", want: "gpu has no device of rdma.fabricwire.io"},
		{node: idle, class: "storage", rest: "count: 3", want: "gpu has 2 free of the 3 needed: 2 published"},
		{node: underUnit, class: "ib", want: "gpu serves limits, and offers"},
		{node: underUnit, class: "storage", want: "gpu has enough free devices"},
		{node: pooled{"---oo", 63, 3, 20, "rdma/ib: 1"}, class: "ib", want: "gpu serves limits, and offers"},
		{node: pooled{"---oo", 63, 3, 20, "rdma/ib: 1"}, class: "storage", rest: "allocationMode: All", want: "gpu has enough free devices"},
		{node: cordoned, class: "ib", rest: "allocationMode: All", want: "gpu has 2 free of the 3 needed: 3 published, 0 unhealthy, 0 allocated, 1 cordoned" + cable},
		{node: cordoned, class: "ib", rest: "count: 3, tolerations: [{operator: Exists, key: fabricwire.io/cordoned}]", want: "gpu has enough free devices"},
	} {
		pod := []runtime.Object{decode[corev1.Pod](t,
			"{metadata: {name: p, namespace: ns}, status: {phase: Pending}, spec: {containers: [resources: {requests: {"+c.limit+"}}]}}")}
		if c.class != "" {
			pod = claimPod(t, cmp.Or(c.rest, "count: 1"))
			pod[1].(*resourceapi.ResourceClaim).Spec.Devices.Requests[0].Exactly.DeviceClassName = c.class + ".fabricwire.io"
			wantPrinted(t, forbid(c.node.client(t, pod...), "deviceclasses"), "claim c wants")
		}
		wantPrinted(t, c.node.client(t, pod...), c.want)
	}
}
