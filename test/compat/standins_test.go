package compat

import (
	"context"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/dynamic-resource-allocation/resourceslice"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// oldPlugin stands in for AWS's EFA device plugin. It has the socket, resource
// and device ids that the real one's logs show.
type oldPlugin struct {
	pluginapi.UnimplementedDevicePluginServer
	devices []device.Device
	// slots makes it Mellanox's shared plugin instead, whose ids are that many numbers, each good for all its cards.
	slots int
}

// startOldPlugin returns a function that stops the plugin as a kill would, leaving its socket file.
func startOldPlugin(t *testing.T) (kill func()) {
	t.Helper()
	plugin := &oldPlugin{devices: hardware(t)}
	return plugin.start(t, "aws-efa-device-plugin.sock", efa)
}

func (p *oldPlugin) start(t *testing.T, name, resource string) (kill func()) {
	t.Helper()
	socket := pluginapi.DevicePluginPath + name
	testkit.Must(t, os.RemoveAll(socket))
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	testkit.Must(t, err)
	listener.SetUnlinkOnClose(false)
	server := grpc.NewServer()
	pluginapi.RegisterDevicePluginServer(server, p)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	conn, err := grpc.NewClient("unix:"+pluginapi.KubeletSocket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	testkit.Must(t, err)
	defer func() { _ = conn.Close() }()
	_, err = pluginapi.NewRegistrationClient(conn).Register(t.Context(),
		&pluginapi.RegisterRequest{Version: pluginapi.Version, Endpoint: name, ResourceName: resource})
	testkit.Must(t, err)
	return server.Stop
}

func (*oldPlugin) GetDevicePluginOptions(context.Context, *pluginapi.Empty) (*pluginapi.DevicePluginOptions, error) {
	return &pluginapi.DevicePluginOptions{}, nil
}

func (p *oldPlugin) ListAndWatch(_ *pluginapi.Empty, stream grpc.ServerStreamingServer[pluginapi.ListAndWatchResponse]) error {
	var list pluginapi.ListAndWatchResponse
	for _, d := range p.devices {
		list.Devices = append(list.Devices, &pluginapi.Device{ID: d.IBName, Health: pluginapi.Healthy})
	}
	if p.slots > 0 {
		list.Devices = nil
	}
	for slot := range p.slots {
		list.Devices = append(list.Devices, &pluginapi.Device{ID: strconv.Itoa(slot), Health: pluginapi.Healthy})
	}
	if err := stream.Send(&list); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

func (p *oldPlugin) Allocate(_ context.Context, request *pluginapi.AllocateRequest) (*pluginapi.AllocateResponse, error) {
	reply := &pluginapi.ContainerAllocateResponse{}
	for _, d := range p.devices {
		if path := d.Nodes[0].Path; p.slots > 0 || slices.Contains(request.GetContainerRequests()[0].GetDevicesIds(), d.IBName) {
			reply.Devices = append(reply.Devices, &pluginapi.DeviceSpec{HostPath: path, ContainerPath: path, Permissions: "rw"})
		}
	}
	return &pluginapi.AllocateResponse{ContainerResponses: []*pluginapi.ContainerAllocateResponse{reply}}, nil
}

// oldDriver stands in for DRANET. It publishes one EFA under DRANET's name for
// it, and like DRANET gives the kubelet no CDI names.
type oldDriver struct{}

func startOldDriver(t *testing.T, l *lab.Lab) (stop func()) {
	t.Helper()
	testkit.Must(t, os.MkdirAll(l.Options.KubeletDir+"/plugins/dra.net", 0o750))
	helper, err := kubeletplugin.Start(t.Context(), oldDriver{},
		kubeletplugin.DriverName("dra.net"), kubeletplugin.NodeName(lab.NodeName), kubeletplugin.KubeClient(l.Client))
	testkit.Must(t, err)
	stop = sync.OnceFunc(helper.Stop)
	t.Cleanup(stop)
	testkit.Must(t, helper.PublishResources(t.Context(), resourceslice.DriverResources{Pools: map[string]resourceslice.Pool{
		lab.NodeName: {Slices: []resourceslice.Slice{{Devices: []resourceapi.Device{{Name: hardware(t)[0].Name, Attributes: attributes{
			"dra.net/type": {StringValue: new("device")},
		}}}}}},
	}}))
	return stop
}

func (oldDriver) PrepareResourceClaims(_ context.Context, claims []*resourceapi.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	results := map[types.UID]kubeletplugin.PrepareResult{}
	for _, claim := range claims {
		r := claim.Status.Allocation.Devices.Results[0]
		results[claim.UID] = kubeletplugin.PrepareResult{Devices: []kubeletplugin.Device{{Requests: []string{r.Request}, PoolName: r.Pool, DeviceName: r.Device}}}
	}
	return results, nil
}

func (oldDriver) UnprepareResourceClaims(_ context.Context, claims []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	results := map[types.UID]error{}
	for _, claim := range claims {
		results[claim.UID] = nil
	}
	return results, nil
}

func (oldDriver) HandleError(context.Context, error, string) {}

func (oldDriver) WatchHealthStatus(context.Context, chan<- kubeletplugin.DeviceHealthReport) error {
	return kubeletplugin.ErrHealthNotSupported
}
