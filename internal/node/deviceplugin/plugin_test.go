package deviceplugin

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/client-go/kubernetes/fake"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/nri"
)

const (
	first, third = "pci-0000-10-1b-0", "pci-0000-90-1b-0"
	patience     = time.Minute
)

// rig is a plugin on a p4d, with the kubelet's registration service.
type rig struct {
	pluginapi.UnimplementedRegistrationServer
	*Plugin
	t             *testing.T
	dir           string
	registrations chan *pluginapi.RegisterRequest
}

func (r *rig) Register(_ context.Context, request *pluginapi.RegisterRequest) (*pluginapi.Empty, error) {
	r.registrations <- request
	return &pluginapi.Empty{}, nil
}

func newRig(t *testing.T, tune func(*Options)) *rig {
	// A test's own directory is too long for a socket.
	dir, err := os.MkdirTemp("", "dp")
	testkit.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	r := &rig{t: t, dir: dir, registrations: make(chan *pluginapi.RegisterRequest, 8)}
	machine, _ := simulate.Lookup("p4d.24xlarge")
	testkit.Must(t, machine.Write(dir))
	host, err := device.Open(dir)
	testkit.Must(t, err)
	server, listener := grpc.NewServer(), r.listen(kubeletSocket)
	pluginapi.RegisterRegistrationServer(server, r)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	client := fake.NewSimpleClientset()
	options := Options{
		Host: host, Client: client, NodeName: "node", DriverName: "fabricwire.io",
		KubeletDir: dir, DevicePluginDir: dir, CDIDir: filepath.Join(dir, "cdi"),
		Resources: api.Defaults(), Terms: map[api.Class]grant.Terms{api.EFA: {Memlock: 1 << 16}}, Shares: 2,
	}
	if tune != nil {
		tune(&options)
	}
	r.Plugin, err = Start(t.Context(), options)
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, r.Wait()) })
	return r
}

func (r *rig) listen(socket string) net.Listener {
	listener, err := net.Listen("unix", filepath.Join(r.dir, socket))
	testkit.Must(r.t, err)
	return listener
}

// connect does what the kubelet does with the next registration.
func (r *rig) connect() (pluginapi.DevicePluginClient, grpc.ServerStreamingClient[pluginapi.ListAndWatchResponse], []*pluginapi.Device) {
	r.t.Helper()
	var request *pluginapi.RegisterRequest
	select {
	case request = <-r.registrations:
	case <-time.After(patience):
	}
	if request.GetResourceName() != "vpc.amazonaws.com/efa" {
		r.t.Fatalf("the registration is %v", request)
	}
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
	rival := r.listen("aws-efa-device-plugin.sock")
	if _, err := r.allocate(client, first); err == nil {
		t.Error("a device was allocated")
	}
	r.agent.Inventory.Changed.Fire()
	if list, err := stream.Recv(); err == nil {
		t.Fatalf("the rival's list was replaced by %v", list)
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
	spec := filepath.Join(r.options.CDIDir, specFile)
	if data, _ := os.ReadFile(spec); strings.Count(string(data), `"name":"pci-`) != 4 {
		t.Fatalf("the spec is %s", data)
	}
	testkit.Must(t, os.Remove(spec))
	testkit.Eventually(t, "the spec", func() bool { return HasRun(r.options.CDIDir) })
}

func TestRetiringPluginWithNoPodsLeavesNothing(t *testing.T) {
	r := newRig(t, func(o *Options) { o.Retire = true })
	testkit.Eventually(t, "the plugin to stop", func() bool { return r.ctx.Err() != nil })
	if HasRun(r.options.CDIDir) || len(r.registrations) > 0 {
		t.Error("it left its spec, or registered")
	}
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
		edits, err := r.due(t.Context(), c.container)
		if len(edits.Nodes) != c.nodes || (edits.Memlock != 0) != (c.nodes > 0) || (err != nil) != c.refused {
			t.Errorf("%+v: got %+v, %v", c, edits, err)
		}
	}
	for _, damaged := range []string{"{", `{"v2":[]}`} {
		testkit.Must(t, os.WriteFile(checkpoint, []byte(damaged), 0o600))
		_, readErr := readAllocations(r.dir)
		if _, err := r.due(t.Context(), nri.Container{PodUID: "other"}); err != nil || readErr == nil {
			t.Errorf("%s must be noticed, and stop no other container: %v", damaged, errors.Join(err, readErr))
		}
	}
}

func TestContainerWaitsForNRIIfThatCarriesItsDevices(t *testing.T) {
	r := newRig(t, func(o *Options) { o.InjectNRI, o.NRISocket = true, filepath.Join(o.KubeletDir, "nri.sock") })
	client, _, _ := r.connect()
	options, err := client.GetDevicePluginOptions(t.Context(), &pluginapi.Empty{})
	testkit.Must(t, err)
	_, err = client.PreStartContainer(t.Context(), &pluginapi.PreStartContainerRequest{})
	if !options.GetPreStartRequired() || err == nil || !strings.Contains(err.Error(), "NRI is not connected") {
		t.Errorf("the options are %v, and the start gave %v", options, err)
	}
}
