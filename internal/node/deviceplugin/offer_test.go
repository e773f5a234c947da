package deviceplugin

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/cordon"
	"github.com/fabricwire/fabricwire/internal/api/selection"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/node/kubelet"
	"github.com/fabricwire/fabricwire/internal/node/pools"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/nri"
)

const second, fourth = "pci-0000-20-1b-0", "pci-0000-a0-1b-0"

func selector(t *testing.T, text string) selection.Selector {
	s, err := selection.Parse(text)
	testkit.Must(t, err)
	return s
}

// withPool puts the first two cards into a pool.
func withPool(t *testing.T, c *node.Config, pool api.Pool) {
	named := pools.Pool{Pool: pool, Terms: grant.Terms{Memlock: 1 << 20}}
	named.Cards.Include = selector(t, "numaNode=0")
	c.Plan.Pools = slices.Insert(c.Plan.Pools, 0, named)
}

// record writes the kubelet's checkpoint with one container, main, of the pod with the UID a.
func record(t *testing.T, dir, resource, id string, reply *pluginapi.ContainerAllocateResponse) {
	encoded, err := proto.Marshal(reply)
	testkit.Must(t, err)
	entry, err := json.Marshal(kubelet.Allocation{
		PodUID: "a", ContainerName: "main", ResourceName: resource, DeviceIDs: map[int64][]string{-1: {id}}, AllocResp: encoded,
	})
	testkit.Must(t, err, os.WriteFile(filepath.Join(dir, kubelet.Checkpoint), []byte(`{"Data":{"PodDeviceEntries":[`+string(entry)+`]}}`), 0o600))
}

func setCordon(t *testing.T, c *node.Config, card string) {
	object := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node", Annotations: map[string]string{cordon.DevicePrefix + card: "bad cable"}}}
	_, err := c.Client.CoreV1().Nodes().Update(t.Context(), object, metav1.UpdateOptions{})
	testkit.Must(t, err)
}

func awaitHealthy(t *testing.T, stream grpc.ServerStreamingClient[pluginapi.ListAndWatchResponse], want ...string) {
	t.Helper()
	for got := []string{"no list"}; !slices.Equal(got, want); {
		list, err := stream.Recv()
		if err != nil {
			t.Fatalf("%v are healthy, want %v: %v", got, want, err)
		}
		got = healthy(list.GetDevices())
	}
}

func (r *rig) refuses(client pluginapi.DevicePluginClient, id, want string) {
	r.t.Helper()
	if _, err := r.allocate(client, id); err == nil || !strings.Contains(err.Error(), want) {
		r.t.Errorf("%s: got %v, want %q", id, err, want)
	}
}

func (r *rig) holderGets(nodes int, memlock uint64) {
	r.t.Helper()
	if due, err := r.Due(r.t.Context(), nri.Container{PodUID: "a", Name: "main"}); err != nil || len(due.Nodes) != nodes || due.Memlock != memlock {
		r.t.Errorf("the holder gets %+v, %v; want %d nodes and a memlock of %d", due.Edits, err, nodes, memlock)
	}
}

func TestTheFirstListAfterARestartHasOnlyTheHeldShareOfACordonedCard(t *testing.T) {
	r := newRig(t, func(c *node.Config) {
		setCordon(t, c, first)
		record(t, c.DevicePluginDir, efa, first+"::2", nil)
	})
	client, _, devices := r.connect()
	if got := healthy(devices); len(devices) != 8 || len(got) != 7 || slices.Contains(got, first) {
		t.Errorf("of %d ids, %v are healthy", len(devices), got)
	}
	r.refuses(client, first, "it is cordoned: bad cable")
	r.refuses(client, first+"::2", "it is cordoned: bad cable")
	r.holderGets(1, 1<<16)
	reply, err := client.GetPreferredAllocation(t.Context(), &pluginapi.PreferredAllocationRequest{
		ContainerRequests: []*pluginapi.ContainerPreferredAllocationRequest{{AvailableDeviceIDs: []string{first + "::2", third}, AllocationSize: 1}},
	})
	if err != nil || !slices.Equal(reply.GetContainerResponses()[0].GetDeviceIDs(), []string{third}) {
		t.Errorf("once its holder has ended, the kubelet is advised %v, %v", reply, err)
	}
}

func TestAHolderKeepsACardThatIsNowExcluded(t *testing.T) {
	r := newRig(t, func(c *node.Config) {
		c.Plan = planWith(1)
		c.Plan.Cards.Exclude = selector(t, "numaNode=0")
		record(t, c.DevicePluginDir, efa, first, nil)
	})
	client, _, devices := r.connect()
	if got := healthy(devices); len(devices) != 3 || !slices.Equal(got, []string{third, fourth, first}) {
		t.Errorf("of %d ids, %v are healthy", len(devices), got)
	}
	r.refuses(client, first, "no device")
	r.holderGets(1, 1<<16)
	if spec, _ := os.ReadFile(filepath.Join(r.own.env.CDIDir, specName)); !strings.Contains(string(spec), first) || strings.Contains(string(spec), second) {
		t.Errorf("the spec is %s", spec)
	}
}

func TestACardThatChangesItsPoolStaysWithItsHolder(t *testing.T) {
	r := newRig(t, func(c *node.Config) {
		c.Plan = planWith(1)
		withPool(t, c, api.Pool{Name: "near", Resource: "example.com/near", Shares: 1})
		record(t, c.DevicePluginDir, efa, first, nil)
	})
	_, _, before := r.connect()
	client, _, now := r.connectTo("example.com/near")
	if !slices.Equal(healthy(before), []string{third, fourth, first}) || !slices.Equal(healthy(now), []string{second}) {
		t.Errorf("the old resource has %v, and the new one %v", before, now)
	}
	r.refuses(client, first, "holds it through "+efa)
	r.holderGets(1, 1<<16)
}

var wholePool = api.Pool{Name: "ib", Resource: "rdma/ib", Shares: 3, AllCards: true}

func TestOneUnitIsAllOfAPoolsCardsOrNone(t *testing.T) {
	r := newRig(t, func(c *node.Config) { withPool(t, c, wholePool) })
	client, units, devices := r.connectTo("rdma/ib")
	counter, cards, counted := r.connectTo("fabricwire.io/ib-cards")
	if len(healthy(devices)) != 3 || !slices.Equal(healthy(counted), []string{first, second}) {
		t.Errorf("the units are %v, and the cards %v", devices, counted)
	}
	r.refuses(counter, first, "ask for rdma/ib")
	reply, err := r.allocate(client, "all-cards::2")
	testkit.Must(t, err)
	if len(reply.GetCdiDevices()) != 2 {
		t.Errorf("the reply is %v", reply)
	}
	record(t, r.dir, "rdma/ib", "all-cards::2", reply)
	r.holderGets(2, 1<<20)
	testkit.Eventually(t, "the pool's own turn", func() bool {
		all := r.own.env.State().Devices
		return all[0].NoClaims != "" && all[1].NoClaims != "" && all[2].NoClaims == ""
	})

	setCordon(t, &r.own.env.Config, second)
	awaitHealthy(t, units, "all-cards::2")
	r.refuses(client, "all-cards", "a unit is all 2 cards")
	r.holderGets(2, 1<<20)
	testkit.Must(t, os.Remove(filepath.Join(r.dir, kubelet.Checkpoint)), r.own.env.Ledger.With(t.Context(), func(l *grant.Ledger) error { return l.SetLimits(nil) }))
	awaitHealthy(t, cards, first)
}

func TestANodeWithFewerCardsThanItsLabelOffersNoUnit(t *testing.T) {
	r := newRig(t, func(c *node.Config) { withPool(t, c, wholePool) })
	client, units, _ := r.connectTo("rdma/ib")
	expect := func(cards string) {
		object := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node", Labels: map[string]string{api.ExpectedLabel: cards}}}
		_, err := r.own.env.Client.CoreV1().Nodes().Update(t.Context(), object, metav1.UpdateOptions{})
		testkit.Must(t, err)
	}
	expect("5")
	awaitHealthy(t, units)
	r.refuses(client, "all-cards", "has 4 of the 5 cards")
	expect("4")
	awaitHealthy(t, units, "all-cards", "all-cards::2", "all-cards::3")
}

func TestAPodOfTheSharedPluginCountsAsAUnitAndIsLeftAlone(t *testing.T) {
	r := newRig(t, func(c *node.Config) {
		withPool(t, c, wholePool)
		record(t, c.DevicePluginDir, "rdma/ib", "17", &pluginapi.ContainerAllocateResponse{Devices: []*pluginapi.DeviceSpec{
			{HostPath: "/dev/infiniband/uverbs0"}, {HostPath: "/dev/infiniband/uverbs2"},
		}})
	})
	client, _, devices := r.connectTo("rdma/ib")
	if got := healthy(devices); len(devices) != 3 || !slices.Equal(got, []string{"all-cards", "all-cards::2", "17"}) {
		t.Errorf("the units are %v", devices)
	}
	r.holderGets(0, 0)
	other, _, _ := r.connect()
	r.refuses(other, third, "holds it through rdma/ib")

	// The kubelet may hand the id on before it has heard that it is gone.
	reply, err := r.allocate(client, "17")
	testkit.Must(t, err)
	record(t, r.dir, "rdma/ib", "17", reply)
	r.holderGets(2, 1<<20)
}

func TestAHeldIDIsHealthyWhileItsCardWorks(t *testing.T) {
	pool := planWith(2).Pools[0].Pool
	for code, want := range map[string][]string{health.LinkDegraded: {first + "::2"}, health.PortDown: nil} {
		d := node.Device{Pool: pool, Holds: []grant.Hold{grant.HoldOf(efa, first+"::2")}}
		d.Name, d.Code = first, code
		list := (&resource{pool: pool, name: efa}).offer(&node.State{Devices: []node.Device{d}})
		if got := healthy(list.GetDevices()); !slices.Equal(got, want) {
			t.Errorf("with %s, %v are healthy", code, got)
		}
	}
}
