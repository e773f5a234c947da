package deviceplugin

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/node/kubelet"
	"github.com/fabricwire/fabricwire/internal/node/pools"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/nri"
)

const (
	first, third = "pci-0000-10-1b-0", "pci-0000-90-1b-0"
	efa          = "vpc.amazonaws.com/efa"
	patience     = time.Minute
)

// rig is a plugin on a p4d, with the kubelet's registration service.
type rig struct {
	pluginapi.UnimplementedRegistrationServer
	*node.Plugin
	own           *allocator
	stop          func()
	t             *testing.T
	dir           string
	registrations chan *pluginapi.RegisterRequest
	// pending are those that no test has connected to yet, by resource.
	pending map[string]*pluginapi.RegisterRequest
}

func (r *rig) Register(_ context.Context, request *pluginapi.RegisterRequest) (*pluginapi.Empty, error) {
	r.registrations <- request
	return &pluginapi.Empty{}, nil
}

func planWith(shares int) pools.Plan {
	return pools.Defaults(api.Resources{api.EFA: efa}, shares, map[api.Class]grant.Terms{api.EFA: {Memlock: 1 << 16}})
}

func newRig(t *testing.T, tune func(*node.Config)) *rig {
	// A test's own directory is too long for a socket.
	dir, err := os.MkdirTemp("", "dp")
	testkit.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	r := &rig{t: t, dir: dir, registrations: make(chan *pluginapi.RegisterRequest, 8), pending: map[string]*pluginapi.RegisterRequest{}}
	machine, _ := simulate.Lookup("p4d.24xlarge")
	testkit.Must(t, machine.Write(dir))
	host, err := device.Open(dir)
	testkit.Must(t, err)
	server, listener := grpc.NewServer(), r.listen(kubeletSocket)
	pluginapi.RegisterRegistrationServer(server, r)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	client := fake.NewSimpleClientset(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}})
	config := node.Config{
		Mode: api.Both,
		Host: host, Client: client, NodeName: "node", DriverName: "fabricwire.io",
		KubeletDir: dir, DevicePluginDir: dir, CDIDir: filepath.Join(dir, "cdi"),
		Plan: planWith(2),
	}
	if tune != nil {
		tune(&config)
	}
	var ctx context.Context
	ctx, r.stop = context.WithCancel(t.Context())
	r.Plugin, err = node.Start(ctx, config, func(ctx context.Context, env *node.Env) (node.Allocator, error) {
		own, err := New(ctx, env)
		r.own, _ = own.(*allocator)
		return own, err
	})
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, r.Wait()) })
	return r
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (r *rig) listen(socket string) net.Listener {
	listener, err := net.Listen("unix", filepath.Join(r.dir, socket))
	testkit.Must(r.t, err)
	return listener
}

// connect does what the kubelet does with the next registration of the EFAs' resource.
func (r *rig) connect() (pluginapi.DevicePluginClient, grpc.ServerStreamingClient[pluginapi.ListAndWatchResponse], []*pluginapi.Device) {
	r.t.Helper()
	return r.connectTo(efa)
}

func (r *rig) connectTo(resource string) (pluginapi.DevicePluginClient, grpc.ServerStreamingClient[pluginapi.ListAndWatchResponse], []*pluginapi.Device) {
	r.t.Helper()
	for r.pending[resource] == nil {
		select {
		case request := <-r.registrations:
			r.pending[request.GetResourceName()] = request
		case <-time.After(patience):
			r.t.Fatalf("%s was not registered", resource)
		}
	}
	request := r.pending[resource]
	delete(r.pending, resource)
	conn, err := grpc.NewClient("unix:"+filepath.Join(r.dir, request.GetEndpoint()), grpc.WithTransportCredentials(insecure.NewCredentials()))
	testkit.Must(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	client := pluginapi.NewDevicePluginClient(conn)
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	r.t.Cleanup(cancel)
	stream, err := client.ListAndWatch(ctx, &pluginapi.Empty{})
	testkit.Must(r.t, err)
	list, err := stream.Recv()
	testkit.Must(r.t, err)
	return client, stream, list.GetDevices()
}

func (r *rig) allocate(client pluginapi.DevicePluginClient, ids ...string) (*pluginapi.ContainerAllocateResponse, error) {
	reply, err := client.Allocate(r.t.Context(), &pluginapi.AllocateRequest{ContainerRequests: []*pluginapi.ContainerAllocateRequest{{DevicesIds: ids}}})
	if err != nil {
		return nil, err
	}
	return reply.GetContainerResponses()[0], nil
}

func TestKubeletGetsEachShareAndOnlyCDINames(t *testing.T) {
	r := newRig(t, nil)
	client, _, devices := r.connect()
	if len(devices) != 8 || devices[5].GetID() != third+"::2" {
		t.Errorf("the devices are %v", devices)
	}
	testkit.Eventually(t, "readiness", func() bool { return r.Ready() == nil })
	testkit.Must(t, r.Live(t.Context()))
	reply, err := r.allocate(client, third+"::2")
	testkit.Must(t, err)
	if names := reply.GetCdiDevices(); len(names) != 1 || names[0].GetName() != "fabricwire.io/plugin="+third ||
		len(reply.GetDevices())+len(reply.GetMounts())+len(reply.GetEnvs())+len(reply.GetAnnotations()) > 0 {
		t.Errorf("the reply is %v", reply)
	}
	for want, ids := range map[string][]string{"fewer cards": {first, first + "::2"}, `no device "rdmap16s27"`: {"rdmap16s27"}} {
		if _, err := r.allocate(client, ids...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", ids, err, want)
		}
	}
}

func TestPluginWithdrawsWhileARivalListens(t *testing.T) {
	r := newRig(t, nil)
	client, stream, _ := r.connect()
	testkit.Must(t, os.MkdirAll(filepath.Join(r.dir, "plugins_registry"), 0o755))
	rival := r.listen("plugins_registry/dra.net-reg.sock")
	if _, err := r.allocate(client, first); err == nil {
		t.Error("a device was allocated")
	}
	if list, err := stream.Recv(); err == nil {
		t.Fatalf("beside a rival it sends %v", list)
	}
	testkit.Eventually(t, "readiness with no socket", func() bool {
		sockets, _ := filepath.Glob(r.dir + "/fabricwire-*")
		return len(sockets) == 0 && r.Ready() == nil
	})
	testkit.Must(t, rival.Close())
	r.connect()
}

func TestSpecExistsBeforeAnyAllocationAndComesBack(t *testing.T) {
	r := newRig(t, nil)
	spec := filepath.Join(r.own.env.CDIDir, specName)
	if data, _ := os.ReadFile(spec); strings.Count(string(data), `"name":"pci-`) != 4 {
		t.Fatalf("the spec is %s", data)
	}
	testkit.Must(t, os.Remove(spec))
	testkit.Eventually(t, "the spec", func() bool { return exists(spec) })
}

func TestOnlyTheKubeletsRecordMakesAHolder(t *testing.T) {
	r := newRig(t, nil)
	checkpoint := filepath.Join(r.dir, "kubelet_internal_checkpoint")
	testkit.Must(t, os.WriteFile(checkpoint, []byte(`{"Data":{"PodDeviceEntries":[
		{"PodUID":"a","ContainerName":"main","ResourceName":"vpc.amazonaws.com/efa","DeviceIDs":{"0":["`+first+`::2"],"1":["`+third+`"]}},
		{"PodUID":"aws","ContainerName":"main","ResourceName":"vpc.amazonaws.com/efa","DeviceIDs":{"-1":["rdmap32s27"]}},
		{"PodUID":"gpu","ContainerName":"main","ResourceName":"example.com/gpu","DeviceIDs":{"-1":["pci-0000-ff-00-0"]}},
		{"PodUID":"lost","ContainerName":"main","ResourceName":"vpc.amazonaws.com/efa","DeviceIDs":{"-1":["pci-0000-ff-00-0"]}}]}}`), 0o600))
	for _, c := range []struct {
		container nri.Container
		nodes     int
		refused   bool
	}{
		{nri.Container{PodUID: "a", Name: "main"}, 2, false},
		{nri.Container{PodUID: "a", Name: "sidecar"}, 0, false},
		{nri.Container{PodUID: "b", Name: "main", CDINames: []string{cdiKind + "=" + first}}, 1, false},
		{nri.Container{PodUID: "aws", Name: "main"}, 0, false},
		{nri.Container{PodUID: "gpu", Name: "main"}, 0, false},
		{nri.Container{PodUID: "lost", Name: "main"}, 0, true},
	} {
		edits, err := r.Due(t.Context(), c.container)
		if len(edits.Nodes) != c.nodes || (edits.Memlock != 0) != (c.nodes > 0) || (err != nil) != c.refused {
			t.Errorf("%+v: got %+v, %v", c, edits, err)
		}
	}
	for _, damaged := range []string{"{", `{"v2":[]}`} {
		testkit.Must(t, os.WriteFile(checkpoint, []byte(damaged), 0o600))
		_, readErr := kubelet.ReadAllocations(r.dir)
		if _, err := r.Due(t.Context(), nri.Container{PodUID: "other"}); err != nil || readErr == nil {
			t.Errorf("%s must be noticed, and stop no other container: %v", damaged, errors.Join(err, readErr))
		}
	}
}

func TestContainerWaitsForNRIIfThatCarriesItsDevices(t *testing.T) {
	r := newRig(t, func(o *node.Config) { o.InjectNRI, o.NRISocket = true, filepath.Join(o.KubeletDir, "nri.sock") })
	client, _, _ := r.connect()
	options, err := client.GetDevicePluginOptions(t.Context(), &pluginapi.Empty{})
	testkit.Must(t, err)
	_, err = client.PreStartContainer(t.Context(), &pluginapi.PreStartContainerRequest{})
	if !options.GetPreStartRequired() || err == nil || !strings.Contains(err.Error(), "NRI is not connected") {
		t.Errorf("the options are %v, and the start gave %v", options, err)
	}
}

// Before 1.37, the kubelet drops the newest plugin of a resource when any other one hangs up.
func TestPluginNeitherSpeaksNorHangsUpBesideOneWithItsResourceName(t *testing.T) {
	r := newRig(t, nil)
	client, stream, _ := r.connect()
	rival := r.listen("aws-efa-device-plugin.sock")
	testkit.Eventually(t, "the conflict", func() bool { return r.own.env.State().Conflicts.Contested(api.EFA, "vpc.amazonaws.com/efa") })
	for range 20 {
		if _, err := r.allocate(client, first); err == nil || !strings.Contains(err.Error(), "AWS's EFA device plugin") {
			t.Fatalf("an allocation gave %v", err)
		}
	}
	testkit.Must(t, rival.Close())
	if list, err := stream.Recv(); err == nil {
		t.Fatalf("the rival's list was replaced by %v", list)
	}
	r.connect()
}

func healthy(devices []*pluginapi.Device) (ids []string) {
	for _, d := range devices {
		if d.GetHealth() == pluginapi.Healthy {
			ids = append(ids, d.GetID())
		}
	}
	return ids
}

func TestAClaimTakesTheClassFromLimitsButLeavesAHeldCardHealthy(t *testing.T) {
	r := newRig(t, func(c *node.Config) { c.Plan = planWith(1) })
	client, stream, _ := r.connect()
	_, err := r.allocate(client, first)
	testkit.Must(t, err)
	testkit.Must(t, r.own.env.Ledger.With(t.Context(), func(l *grant.Ledger) error {
		return l.AdmitClaim(&grant.Grant{UID: "u", Namespace: "ml", Name: "old", Holdings: []grant.Holding{{Request: "container-0-request-0", Device: third}}}, time.Now())
	}))
	list, err := stream.Recv()
	testkit.Must(t, err)
	if got := healthy(list.GetDevices()); !slices.Equal(got, []string{first}) || len(list.GetDevices()) != 4 {
		t.Errorf("of %d cards, %v are healthy", len(list.GetDevices()), got)
	}
	if _, err := r.allocate(client, first); err == nil || !strings.Contains(err.Error(), "got its limit through DRA") {
		t.Errorf("a younger pod is answered with %v", err)
	}
}

func TestACardThatHasJustDiedIsNotAllocated(t *testing.T) {
	r := newRig(t, nil)
	client, stream, _ := r.connect()
	machine, err := simulate.Lookup("p4d.24xlarge")
	testkit.Must(t, err, simulate.SetCounter(r.dir, machine.NICs[0], health.LostCommands, 1))
	if _, err := r.allocate(client, first); err == nil || !strings.Contains(err.Error(), health.LostCommands) {
		t.Errorf("the allocation gives %v", err)
	}
	if list, err := stream.Recv(); err != nil || len(healthy(list.GetDevices())) != 6 {
		t.Errorf("the kubelet then gets %v, %v", list, err)
	}
}

func TestAShareThatIsNoLongerOfferedKeepsItsCard(t *testing.T) {
	r := newRig(t, func(c *node.Config) {
		c.Plan = planWith(1)
		testkit.Must(t, os.WriteFile(filepath.Join(c.DevicePluginDir, "kubelet_internal_checkpoint"), []byte(`{"Data":{"PodDeviceEntries":[
			{"PodUID":"a","ContainerName":"init","ResourceName":"vpc.amazonaws.com/efa","DeviceIDs":{"-1":["`+first+`::2"]}}]}}`), 0o600))
	})
	client, _, devices := r.connect()
	if got := healthy(devices); len(got) != 4 || slices.Contains(got, first) || !slices.Contains(got, first+"::2") {
		t.Errorf("%v are healthy, want the other cards and the held share", got)
	}
	if _, err := r.allocate(client, first); err == nil || !strings.Contains(err.Error(), "shares was lowered") {
		t.Errorf("the allocation gives %v", err)
	}
}

func TestANodeWithoutDevicesStillRegistersItsResource(t *testing.T) {
	r := newRig(t, func(c *node.Config) { c.Host = device.FromFS(fstest.MapFS{}) })
	if _, _, devices := r.connect(); len(devices) > 0 {
		t.Errorf("it offers %v", devices)
	}
}

func TestAnInstallOnDRAAloneLeavesNothingOfTheDevicePlugin(t *testing.T) {
	r := newRig(t, func(c *node.Config) {
		c.Mode = api.DRA
		testkit.Must(t, os.Mkdir(c.CDIDir, 0o755), os.WriteFile(filepath.Join(c.CDIDir, specName), nil, 0o644))
	})
	testkit.Must(t, r.Ready())
	r.stop()
	testkit.Must(t, r.Wait())
	if exists(filepath.Join(r.own.env.CDIDir, specName)) || len(r.registrations) > 0 {
		t.Error("it left its spec, or registered")
	}
}

func TestNoSocketIsOpenedBesideAPredecessorThatServesOnlyDRA(t *testing.T) {
	var old net.Listener
	r := newRig(t, func(c *node.Config) {
		testkit.Must(t, os.Mkdir(c.RegistryDir(), 0o755))
		var err error
		old, err = net.Listen("unix", filepath.Join(c.RegistryDir(), "fabricwire.io-1a2b3c4d-reg.sock"))
		testkit.Must(t, err)
	})
	if state := r.own.env.State(); r.Ready() != nil || r.own.resources[0].registers(state) {
		t.Errorf("beside %q it registers, or its readiness is %v", state.Predecessor, r.Ready())
	}
	testkit.Must(t, old.Close())
	r.connect()
}

func TestWhenAResourceIsRegistered(t *testing.T) {
	pool := planWith(1).Pools[0].Pool
	card := func(holds []grant.Hold, viaDRA bool) []node.Device {
		return []node.Device{{Pool: pool, Holds: holds, LimitViaDRA: viaDRA}}
	}
	for name, c := range map[string]struct {
		install             api.Mode
		state               node.State
		registers, preStart bool
	}{
		"labelled for claims":                   {api.Both, node.State{Mode: api.DRA}, true, true},
		"wholly on DRA":                         {api.DRA, node.State{Mode: api.DRA}, false, true},
		"wholly on DRA, with an earlier holder": {api.DRA, node.State{Mode: api.DRA, Devices: card([]grant.Hold{grant.HoldOf(efa, first)}, false)}, true, true},
		"a limit through DRA before 1.36":       {api.Both, node.State{Mode: api.Both, Devices: card(nil, true)}, false, false},
		"a limit through DRA from 1.36":         {api.Both, node.State{Mode: api.Both, Devices: card(nil, true), KubeletSparesDRALimits: true}, true, false},
	} {
		r := &resource{env: &node.Env{Config: node.Config{Mode: c.install, InjectNRI: true}}, pool: pool, name: efa}
		if got, preStart := r.registers(&c.state), r.needsPreStart(&c.state); got != c.registers || preStart != c.preStart {
			t.Errorf("%s: it registers: %t; with PreStartContainer: %t", name, got, preStart)
		}
	}
}
