package pools

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// oldUnits differs from the pool's shares, so that allocatable tells who serves the resource.
const oldUnits = 100

// sharedPlugin stands in for Mellanox's shared device plugin. Its ids are numbers, each good for all the nodes of all its cards.
type sharedPlugin struct {
	pluginapi.UnimplementedDevicePluginServer
	nodes  []string
	server *grpc.Server
	// pod has a unit from it.
	pod *corev1.Pod
}

// startSharedPlugin serves the first node's eight InfiniBand cards, and starts a pod on them.
func startSharedPlugin(t *testing.T, n node) *sharedPlugin {
	p := &sharedPlugin{nodes: []string{"rdma_cm"}, server: grpc.NewServer()}
	for _, nic := range n.NICs[:8] {
		p.nodes = append(p.nodes, fmt.Sprint("issm", nic.Verbs), fmt.Sprint("umad", nic.Verbs), fmt.Sprint("uverbs", nic.Verbs))
	}
	const endpoint = "ib.sock"
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: pluginapi.DevicePluginPath + endpoint})
	testkit.Must(t, err)
	listener.SetUnlinkOnClose(false)
	pluginapi.RegisterDevicePluginServer(p.server, p)
	go func() { _ = p.server.Serve(listener) }()
	t.Cleanup(p.server.Stop)

	conn, err := grpc.NewClient("unix:"+pluginapi.KubeletSocket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	testkit.Must(t, err)
	defer func() { _ = conn.Close() }()
	_, err = pluginapi.NewRegistrationClient(conn).Register(t.Context(),
		&pluginapi.RegisterRequest{Version: pluginapi.Version, Endpoint: endpoint, ResourceName: ib.Resource})
	testkit.Must(t, err)

	p.pod = n.limit(t, n.lab.Namespace(t), "old", ib, 1)
	n.cards(t, p.pod, 8)
	return p
}

func (*sharedPlugin) GetDevicePluginOptions(context.Context, *pluginapi.Empty) (*pluginapi.DevicePluginOptions, error) {
	return &pluginapi.DevicePluginOptions{}, nil
}

func (*sharedPlugin) ListAndWatch(_ *pluginapi.Empty, stream grpc.ServerStreamingServer[pluginapi.ListAndWatchResponse]) error {
	var list pluginapi.ListAndWatchResponse
	for id := range oldUnits {
		list.Devices = append(list.Devices, &pluginapi.Device{ID: strconv.Itoa(id), Health: pluginapi.Healthy})
	}
	if err := stream.Send(&list); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

func (p *sharedPlugin) Allocate(context.Context, *pluginapi.AllocateRequest) (*pluginapi.AllocateResponse, error) {
	reply := &pluginapi.ContainerAllocateResponse{}
	for _, name := range p.nodes {
		path := "/dev/infiniband/" + name
		reply.Devices = append(reply.Devices, &pluginapi.DeviceSpec{HostPath: path, ContainerPath: path, Permissions: "rwm"})
	}
	return &pluginapi.AllocateResponse{ContainerResponses: []*pluginapi.ContainerAllocateResponse{reply}}, nil
}

func moveFrom(t *testing.T, old *sharedPlugin, n node) {
	l := n.lab
	ns, rails := l.Namespace(t), n.cards(t, old.pod, 8)
	stillRuns := n.keepsRunning(t, old.pod)
	n.statusShows(t, "second-allocator", ib.Resource)
	n.offers(t, ib, lab.Offer{Limits: oldUnits})

	old.server.Stop()
	l.WaitFor(t, "the old plugin's units to go", func() error {
		if units := n.Object(t).Status.Allocatable[corev1.ResourceName(ib.Resource)]; units.Value() == oldUnits {
			return errors.New("they are still allocatable")
		}
		return nil
	})
	job := n.limit(t, ns, "job", ib, 1)
	if got := n.cards(t, job, 8); !slices.Equal(got, rails) {
		t.Errorf("the job has %q, and had %q from the old plugin", got, rails)
	}
	n.offers(t, ib, lab.Offer{Limits: ib.Shares})
	n.WaitUntilHealthy(t, 8)
	n.waits(t, n.claim(t, ns, "claim", ib, 1))
	jobStillRuns := n.keepsRunning(t, job)

	// A restarted kubelet admits running pods again, before it starts a new one.
	n.Kubelet.Restart(t)
	bystander := n.Select(lab.Pod(ns, "bystander"))
	l.Create(t, bystander)
	l.WaitForPhase(t, bystander, corev1.PodRunning)
	n.offers(t, ib, lab.Offer{Limits: ib.Shares})
	stillRuns()
	jobStillRuns()
	for _, pod := range []*corev1.Pod{old.pod, job} {
		l.RestartContainer(t, pod, "main")
		n.cards(t, pod, 8)
	}

	l.DeletePods(t, old.pod, job)
	n.offers(t, ib, lab.Offer{Claims: 8, Limits: ib.Shares})
}
