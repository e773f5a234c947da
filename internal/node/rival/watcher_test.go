package rival

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	fakeresource "k8s.io/client-go/kubernetes/typed/resource/v1/fake"
	clienttesting "k8s.io/client-go/testing"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/node/kubelet"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

const efa, verbsOfC, verbsOfD = "vpc.amazonaws.com/efa", "/dev/infiniband/uverbs2", "/dev/infiniband/uverbs3"

var up = []device.Port{{State: "ACTIVE"}}

var host = device.Snapshot{Devices: []device.Device{
	{Name: "pci-a", Type: device.EFA, IBName: "rdmap1s0", Ports: up},
	{Name: "pci-b", Type: device.EFA, IBName: "rdmap11s0", Ports: up},
	{Name: "pci-c", Type: device.RoCE, IBName: "mlx5_0", Netdev: "eth1", Ports: up, PCI: device.PCI{Address: "0000:0c:00.0"}, Nodes: []device.Node{{Path: verbsOfC}}},
	{Name: "neuron0", Type: device.Neuron},
}, Excluded: []device.Device{{Name: "pci-d", Type: device.RoCE, Nodes: []device.Node{{Path: verbsOfD}}}}}

const everything = "pci-a pci-b pci-c neuron0"

// rig is a node with one pod, whose kubelet says what the test tells it to.
type rig struct {
	podresources.UnimplementedPodResourcesListerServer
	*Watcher
	t    *testing.T
	root string

	answers sync.Mutex
	offered []*podresources.ContainerDevices
	held    *podresources.ContainerResources
	failure error
	// restarted makes the kubelet list only a static pod.
	restarted bool

	// sandboxes are nil without NRI.
	sandboxes []types.NamespacedName
}

var running, stopped = []types.NamespacedName{{Namespace: "ml", Name: "job"}}, []types.NamespacedName{}

func reservedFor(resource, name string) *resourceapi.ResourceClaim {
	return &resourceapi.ResourceClaim{
		ObjectMeta: metav1.ObjectMeta{Name: "fabric"},
		Status:     resourceapi.ResourceClaimStatus{ReservedFor: []resourceapi.ResourceClaimConsumerReference{{Resource: resource, Name: name}}},
	}
}

func (r *rig) GetAllocatableResources(context.Context, *podresources.AllocatableResourcesRequest) (*podresources.AllocatableResourcesResponse, error) {
	r.answers.Lock()
	defer r.answers.Unlock()
	return &podresources.AllocatableResourcesResponse{Devices: r.offered}, r.failure
}

func (r *rig) List(context.Context, *podresources.ListPodResourcesRequest) (*podresources.ListPodResourcesResponse, error) {
	r.answers.Lock()
	defer r.answers.Unlock()
	pods := []*podresources.PodResources{{Namespace: "kube-system", Name: "etcd-node"}}
	if !r.restarted {
		pods = append(pods, &podresources.PodResources{Namespace: "fabricwire", Name: "fabricwire-node-x7k2p"})
	}
	if r.held != nil {
		pods = append(pods, &podresources.PodResources{Namespace: "ml", Name: "job", Containers: []*podresources.ContainerResources{r.held}})
	}
	return &podresources.ListPodResourcesResponse{PodResources: pods}, nil
}

func newRig(t *testing.T, self Self) *rig {
	r := &rig{t: t, root: t.TempDir()}
	node, err := nodefs.Open(r.root)
	testkit.Must(t, err)
	client := &fakeresource.FakeResourceV1{Fake: &clienttesting.Fake{}}
	client.AddReactor("*", "*", clienttesting.ObjectReaction(clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder())))
	_, err = client.ResourceClaims("ml").Create(t.Context(), reservedFor("pods", "job"), metav1.CreateOptions{})
	testkit.Must(t, err)
	self.KubeletDir, self.Pools = "/k", append(self.Pools, api.Defaults().Pools(1)...)
	r.Watcher = &Watcher{
		Self: self, Node: node, Listing: os.DirFS(r.root), NodeName: "node", Claims: client,
		Sandboxes: func() ([]types.NamespacedName, bool) { return r.sandboxes, r.sandboxes != nil },
		Host:      func() (device.Snapshot, <-chan struct{}) { return host, nil }, Changed: func(Conflicts) {},
	}
	server := grpc.NewServer()
	podresources.RegisterPodResourcesListerServer(server, r)
	listener := r.listen(kubelet.PodResourcesSocket(self.KubeletDir))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return r
}

func (r *rig) listen(socket string) net.Listener {
	testkit.Must(r.t, os.MkdirAll(filepath.Dir(r.root+socket), 0o755))
	r.t.Chdir(filepath.Dir(r.root + socket)) // the whole path is too long for an address
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Base(socket)})
	testkit.Must(r.t, err)
	listener.SetUnlinkOnClose(false)
	return listener
}

// withholds changes what the kubelet says, checks, and compares the withheld devices.
func (r *rig) withholds(when, want string, change func()) {
	r.t.Helper()
	r.answers.Lock()
	change()
	r.answers.Unlock()
	r.Check(r.t.Context())
	var got []string
	for _, d := range host.Devices {
		if r.Conflicts().Reason(d) != "" {
			got = append(got, d.Name)
		}
	}
	if findings := r.Conflicts().Findings(host); strings.Join(got, " ") != want || (len(findings) == 0) != (want == "") {
		r.t.Errorf("%s: withheld %q, want %q; the findings are %v", when, got, want, findings)
	}
}

func ids(resource string, ids ...string) *podresources.ContainerResources {
	return &podresources.ContainerResources{Devices: []*podresources.ContainerDevices{{ResourceName: resource, DeviceIds: ids}}}
}

func claim(driver, name, cdiName string) *podresources.ContainerResources {
	return &podresources.ContainerResources{DynamicResources: []*podresources.DynamicResource{{ClaimName: "fabric", ClaimResources: []*podresources.ClaimResource{
		{DriverName: driver, DeviceName: name, CdiDevices: []*podresources.CDIDevice{{Name: cdiName}}},
	}}}}
}

var (
	usual    = Self{Driver: "fabricwire.io"}
	asDRANET = Self{Driver: "dra.net", Prepared: func(string, string) bool { return false }}
)

func TestPodKeepsWhatItHasFromAnotherAllocator(t *testing.T) {
	for _, c := range []struct {
		name string
		self Self
		held *podresources.ContainerResources
		want string
	}{
		{"by verbs name", usual, ids(efa, "rdmap1s0"), "pci-a"},
		{"under the plugin's own resource name", usual, ids(efa, "rdmap11s0"), "pci-b"},
		{"by a name that the card has lost", usual, ids(efa, "efa_0"), "pci-a pci-b"},
		{"by address, under any resource", usual, ids("example.com/vf", "0000:0c:00.0"), "pci-c"},
		{"a GPU", usual, ids("nvidia.com/gpu", "GPU-1"), ""},
		{"a Neuron core", usual, ids("aws.amazon.com/neuroncore", "3"), "neuron0"},
		{"a Neuron claim", usual, claim("neuron.aws.com", "neuron-device-0", ""), "neuron0"},
		{"the plugin's own", usual, ids(efa, "pci-a", "pci-b::2", "pci-vanished"), ""},
		{"the driver's own", usual, claim("fabricwire.io", "pci-a", ""), ""},
		{"DRANET's, by netdev", usual, claim("dra.net", "eth1", ""), "pci-c"},
		{"DRANET's plain NIC", usual, claim("dra.net", "pci-ena", ""), ""},
		{"DRANET's, under its name", asDRANET, claim("dra.net", "pci-a", ""), "pci-a"},
		{"the driver's own from before a reboot", asDRANET, claim("dra.net", "pci-a", "dra.net/claim=u_r_pci-a"), ""},
	} {
		r := newRig(t, c.self)
		r.withholds(c.name, c.want, func() { r.held = c.held })
	}
}

func TestPluginIsKnownByWhatItOffers(t *testing.T) {
	r := newRig(t, usual)
	r.withholds("own devices", "", func() { r.offered = ids(efa, "pci-a", "pci-b::2").GetDevices() })
	r.withholds("Neuron cores", "neuron0", func() { r.offered = ids("aws.amazon.com/neuroncore", "0").GetDevices() })
	r.withholds("another plugin's EFAs", "pci-a pci-b", func() { r.offered = ids(efa, "rdmap1s0").GetDevices() })
}

func TestRestartingKubeletFreesNothing(t *testing.T) {
	r := newRig(t, usual)
	r.withholds("before its first answer", everything, func() { r.failure = errors.New("away") })
	r.withholds("running", "pci-a", func() { r.failure, r.held = nil, ids(efa, "rdmap1s0") })
	r.withholds("away", "pci-a", func() { r.failure = errors.New("away") })
	r.withholds("back, with a static pod alone", "pci-a", func() { r.failure, r.held, r.restarted = nil, nil, true })
	r.withholds("with some of its pods", "pci-a", func() { r.restarted, r.Delay = false, time.Hour })
	r.withholds("the pod is deleted, and still runs", "pci-a", func() { r.Delay, r.sandboxes = 0, running })
	r.withholds("the pod is gone", "", func() { r.sandboxes = stopped })
	r.withholds("running again", "pci-a", func() { r.held, r.sandboxes = ids(efa, "rdmap1s0"), running })
	r.withholds("replaced by a pod of the same name", "", func() { r.held = ids(efa, "pci-b") })
}

func TestAPodThatTheKubeletCannotUnprepareEndsWithItsSandboxOrItsClaim(t *testing.T) {
	r := newRig(t, usual)
	reserve := func(resource, name string) func() {
		return func() {
			_, err := r.Claims.ResourceClaims("ml").Update(t.Context(), reservedFor(resource, name), metav1.UpdateOptions{})
			testkit.Must(t, err)
		}
	}
	r.withholds("running", "pci-a", func() { r.held, r.sandboxes = claim("dra.net", "pci-a", ""), running })
	r.withholds("between two sandboxes", "pci-a", func() { r.Delay, r.sandboxes = time.Hour, stopped })
	r.withholds("long stopped", "", func() { r.Delay = 0 })
	r.withholds("without NRI", "pci-a", func() { r.sandboxes = nil })
	r.withholds("reserved for a group", "pci-a", reserve("podgroups", "jobs"))
	r.withholds("reserved for another pod", "", reserve("pods", "other"))
	r.withholds("reserved again", "pci-a", reserve("pods", "job"))
	r.withholds("its claim is gone", "", func() {
		testkit.Must(t, r.Claims.ResourceClaims("ml").Delete(t.Context(), "fabric", metav1.DeleteOptions{}))
	})
	r.withholds("force-deleted, and still running", "pci-a", func() { r.sandboxes = running })
}

func TestRivalMustStayAwayForTheDelay(t *testing.T) {
	r := newRig(t, usual)
	r.Delay = time.Hour
	listener := r.listen(DevicePluginDir + "/aws-efa-device-plugin.sock")
	r.withholds("listening", "pci-a pci-b", func() {})
	registered := r.Conflicts().Registers(efa)
	r.withholds("just gone", "pci-a pci-b", func() { _ = listener.Close() })
	if !registered || r.Conflicts().Registers(efa) {
		t.Error("it should count as registered for just as long as it listens")
	}
	r.withholds("long gone", "", func() { r.Delay = 0 })
}

func TestOwnSocketsAreNoRivalsAndTellWhatTheyServe(t *testing.T) {
	r := newRig(t, usual)
	mode := func() api.Mode { return ModeOf(r.Self.OwnSockets(r.Node)) }
	before := mode()
	plugin := r.listen(DevicePluginDir + "/fabricwire-efa-abcdefgh.sock")
	one := mode()
	r.withholds("both APIs", "", func() { r.listen("/k/plugins_registry/fabricwire.io-1a2b3c4d-reg.sock") })
	two := mode()
	testkit.Must(t, plugin.Close())
	if got := []api.Mode{before, one, two, mode()}; !slices.Equal(got, []api.Mode{"", api.DevicePlugin, api.Both, api.DRA}) {
		t.Errorf("got %q", got)
	}
	r.withholds("under its other name", everything, func() { r.listen("/k/plugins_registry/dra.net-1a2b3c4d-reg.sock") })
}

func TestOnlyAnotherProgramsSocketStartsAnAlert(t *testing.T) {
	r := newRig(t, usual)
	r.listen(DevicePluginDir + "/fabricwire-efa-abcdefgh.sock")
	r.listen("/k/plugins_registry/fabricwire.io-1a2b3c4d-reg.sock")
	if at := r.lastForeignSocket(); !at.IsZero() {
		t.Errorf("with only its own sockets, the last foreign one is from %v", at)
	}
	const other = DevicePluginDir + "/other.sock"
	made := time.Unix(1e9, 0)
	r.listen(other)
	testkit.Must(t, os.Chtimes(r.root+other, made, made))
	if at := r.lastForeignSocket(); !at.Equal(made) {
		t.Errorf("got %v, want %v", at, made)
	}
}

func TestTheKubeletIsAskedAgainOnlyForOtherHardware(t *testing.T) {
	r := newRig(t, usual)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	const unchanged = 10
	readings, closed := 0, make(chan struct{})
	close(closed)
	r.Host = func() (device.Snapshot, <-chan struct{}) {
		if readings++; readings <= unchanged {
			return host, closed
		}
		return device.Snapshot{}, nil
	}
	r.Sandboxes = func() ([]types.NamespacedName, bool) {
		if readings <= unchanged {
			t.Errorf("the kubelet was asked after %d readings of the same hardware", readings)
		}
		stop()
		return nil, false
	}
	testkit.Must(t, r.Run(ctx))
}
