package rival

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/node/kubelet"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

type reply = pluginapi.ContainerAllocateResponse

func (r *rig) checkpoint(content string) {
	testkit.Must(r.t, os.MkdirAll(r.root+DevicePluginDir, 0o755), os.WriteFile(r.root+DevicePluginDir+"/kubelet_internal_checkpoint", []byte(content), 0o600))
}

func (r *rig) records(allocations ...kubelet.Allocation) {
	entries, err := json.Marshal(allocations)
	testkit.Must(r.t, err)
	r.checkpoint(`{"Data":{"PodDeviceEntries":` + string(entries) + `}}`)
}

func allocation(container, resource, id string, given *reply) kubelet.Allocation {
	encoded, _ := proto.Marshal(given)
	return kubelet.Allocation{PodUID: "u", ContainerName: container, ResourceName: resource, DeviceIDs: map[int64][]string{-1: {id}}, AllocResp: encoded}
}

func nodes(paths ...string) *reply {
	var given reply
	for _, path := range paths {
		given.Devices = append(given.Devices, &pluginapi.DeviceSpec{HostPath: path})
	}
	return &given
}

func TestAnInitContainerKeepsWhatTheCheckpointShows(t *testing.T) {
	const shared, byAddress = "example.com/shared", "nvidia.com/net-rdma=0000:0c:00.0"
	for name, c := range map[string]struct {
		held kubelet.Allocation
		want string
	}{
		"by verbs name":       {allocation("init", efa, "rdmap1s0", nil), "pci-a"},
		"by an unknown id":    {allocation("init", efa, "efa_0", nil), "pci-a pci-b"},
		"by node":             {allocation("init", shared, "7", nodes("/dev/infiniband/rdma_cm", verbsOfC)), "pci-c"},
		"by CDI name":         {allocation("init", shared, "7", &reply{CdiDevices: []*pluginapi.CDIDevice{{Name: byAddress}}}), "pci-c"},
		"by CDI annotation":   {allocation("init", shared, "7", &reply{Annotations: map[string]string{"cdi.k8s.io/x": "a/b=c," + byAddress}}), "pci-c"},
		"a GPU":               {allocation("init", "nvidia.com/gpu", "GPU-1", nodes("/dev/nvidia0")), ""},
		"the plugin's own id": {allocation("init", efa, "pci-a::2", nodes(verbsOfC)), ""},
	} {
		r := newRig(t, usual)
		r.withholds(name, c.want, func() { r.records(c.held) })
		if r.Conflicts().Unlisted() != (c.want != "") {
			t.Errorf("%s: the holders are %v", name, r.Conflicts().Holders)
		}
		r.withholds(name+", ended", "", func() { r.records() })
	}
}

func TestAListedPodIsNamedOnceWithItsInitContainersCards(t *testing.T) {
	r := newRig(t, usual)
	r.withholds("both containers", "pci-a pci-b", func() {
		r.held = ids(efa, "rdmap1s0")
		r.records(allocation("", efa, "rdmap1s0", nil), allocation("init", efa, "rdmap11s0", nil))
	})
	if holders := r.Conflicts().Holders; len(holders) != 1 || !strings.HasPrefix(holders[0].String(), "pod ml/job still holds pci-a, pci-b") {
		t.Errorf("the holders are %v", holders)
	}
	r.withholds("a damaged checkpoint", "pci-a", func() { r.checkpoint("{") })
	if r.Conflicts().Unread == "" {
		t.Error("the damage goes unnoticed")
	}
}

func TestASharedPluginIsKnownByItsPrefixOrByWhatItHasGiven(t *testing.T) {
	r := newRig(t, usual)
	offers := func(resource, id string) func() { return func() { r.offered = ids(resource, id).GetDevices() } }
	r.withholds("the default prefix", "pci-c", offers("rdma/hca_shared_devices_a", "0"))
	if c := r.Conflicts(); c.Contested(api.RDMA, "rdma/hca") || !c.Contested(api.RDMA, "rdma/hca_shared_devices_a") {
		t.Error("only its own resource name should count as taken")
	}
	r.withholds("an EFA under that prefix", "pci-a pci-c", func() {
		offers("rdma/efa", "0")()
		r.records(allocation("init", "rdma/efa", "0", &reply{CdiDevices: []*pluginapi.CDIDevice{{Name: "a/b=rdmap1s0"}}}))
	})
	r.withholds("and after its pod", "pci-a pci-c", func() { r.records() })
	r.withholds("this plugin under another name", "", offers("rdma/ib", "pci-c"))
	r.withholds("a function by its address", "pci-c", offers("example.com/vf", "0000:0c:00.0"))
	r.withholds("another prefix", "", offers("example.com/shared", "0"))
	r.withholds("its first pod", "pci-c", func() { r.records(allocation("init", "example.com/shared", "0", nodes(verbsOfC))) })
	r.withholds("that pod has ended", "pci-c", func() { r.records() })
	r.withholds("it has gone", "", func() { r.offered = nil })
	r.withholds("it is back", "pci-c", offers("example.com/shared", "0"))
}

func TestAPodWithOnlyExcludedCardsIsNoConflict(t *testing.T) {
	r := newRig(t, usual)
	r.withholds("a reply that names no card", "pci-c", func() { r.records(allocation("init", "rdma/storage", "0", nil)) })
	r.withholds("the host's card", "", func() { r.records(allocation("init", "rdma/storage", "0", nodes(verbsOfD))) })
}

func TestAPoolOfUnitsWaitsForTheSharedPluginButNotForItsPods(t *testing.T) {
	self := usual
	self.Pools = api.Pools{{Name: "ib", Resource: "example.com/ib", Shares: 3, AllCards: true}}
	r := newRig(t, self)
	offers := func(all ...string) { r.offered = ids("example.com/ib", all...).GetDevices() }
	r.withholds("the plugin runs", "pci-c", func() {
		offers("0", "1")
		r.held = ids("example.com/ib", "1")
		r.records(allocation("", "example.com/ib", "1", nodes(verbsOfC)))
	})
	r.withholds("only its pod is left", "", func() { offers() })
	r.withholds("another process lists the pod's id", "", func() { offers("all-cards::2", "1") })
	r.Adopt("example.com/ib", "1")
	r.withholds("the pod has just ended", "", func() {
		r.held = nil
		r.records()
	})
	r.withholds("the plugin is back", "pci-c", func() { offers("0", "1") })
}
