package deviceplugin

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"k8s.io/klog/v2"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/access"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/node/metrics"
	"github.com/fabricwire/fabricwire/nri"
)

// listRefresh is how often an unchanged list is sent again. A kubelet that lets two
// plugins serve one resource, as 1.37 does, keeps the last list that either sent.
// After an update that can be the old pod's.
const listRefresh = time.Minute

// service takes the kubelet's calls during one registration.
type service struct {
	pluginapi.UnimplementedDevicePluginServer
	*resource
	// watched is closed once the kubelet has been sent the devices.
	watched chan struct{}
	once    sync.Once
	// end ends the registration.
	end func()
}

// pluginOptions asks for PreStartContainer only where it is needed, since it
// keeps containers from restarting while the plugin is down.
func (s *service) pluginOptions() *pluginapi.DevicePluginOptions {
	return &pluginapi.DevicePluginOptions{GetPreferredAllocationAvailable: true, PreStartRequired: s.options.InjectNRI}
}

// GetDevicePluginOptions implements the kubelet's API.
func (s *service) GetDevicePluginOptions(context.Context, *pluginapi.Empty) (*pluginapi.DevicePluginOptions, error) {
	return s.pluginOptions(), nil
}

// ListAndWatch sends the devices whenever they change, until a rival appears.
func (s *service) ListAndWatch(_ *pluginapi.Empty, stream grpc.ServerStreamingServer[pluginapi.ListAndWatchResponse]) error {
	first := false
	s.once.Do(func() { first = true })
	if first {
		// Any later watcher is a monitor, which may come and go.
		defer s.end()
	}
	refresh := time.NewTicker(listRefresh)
	defer refresh.Stop()
	var sent *pluginapi.ListAndWatchResponse
	for due := true; ; {
		changed := s.agent.Inventory.Changed.Wait()
		if s.agent.Rivals.Conflicts().Contested(s.class) {
			return nil
		}
		if list := offer(s.states(), s.options.Shares); due || !proto.Equal(list, sent) {
			if err := stream.Send(list); err != nil {
				return err
			}
			if first && sent == nil {
				close(s.watched)
			}
			sent, due = list, false
		}
		select {
		case <-stream.Context().Done():
			return nil
		case <-changed:
		case <-refresh.C:
			due = true
		}
	}
}

// offer lists each share of each device. An unhealthy one stays in the node's capacity.
//
// A shared card names no NUMA node. The Topology Manager counts shares as cards:
// it would keep a container to a node with enough shares but too few cards, and
// the kubelet would fail the pod when Allocate refuses those.
func offer(states []health.State, shares int) *pluginapi.ListAndWatchResponse {
	list := &pluginapi.ListAndWatchResponse{}
	for _, state := range states {
		shared := shares > 1 && state.Type != device.Neuron
		for share := 1; share == 1 || shared && share <= shares; share++ {
			entry := &pluginapi.Device{ID: api.ID(state.Name, share), Health: pluginapi.Healthy}
			if !state.Healthy() {
				entry.Health = pluginapi.Unhealthy
			}
			if state.NUMANode != nil && !shared {
				entry.Topology = &pluginapi.TopologyInfo{Nodes: []*pluginapi.NUMANode{{ID: int64(*state.NUMANode)}}}
			}
			list.Devices = append(list.Devices, entry)
		}
	}
	return list
}

// GetPreferredAllocation implements the kubelet's API.
func (s *service) GetPreferredAllocation(_ context.Context, request *pluginapi.PreferredAllocationRequest) (*pluginapi.PreferredAllocationResponse, error) {
	response := &pluginapi.PreferredAllocationResponse{}
	for _, c := range request.GetContainerRequests() {
		ids := prefer(s.states(), c.GetAvailableDeviceIDs(), c.GetMustIncludeDeviceIDs(), int(c.GetAllocationSize()))
		response.ContainerResponses = append(response.ContainerResponses, &pluginapi.ContainerPreferredAllocationResponse{DeviceIDs: ids})
	}
	return response, nil
}

// Allocate returns only CDI names. The kubelet replays the reply at every
// restart of the container, even after a reboot, when a node's path may be
// another card's.
func (s *service) Allocate(ctx context.Context, request *pluginapi.AllocateRequest) (*pluginapi.AllocateResponse, error) {
	response := &pluginapi.AllocateResponse{}
	for _, c := range request.GetContainerRequests() {
		start := time.Now()
		devices, err := s.admit(c.GetDevicesIds())
		metrics.Prepare.Observe(start, err)
		if err != nil {
			err = fmt.Errorf("fabricwire: %s: %w", s.name, access.Explain(err))
			klog.FromContext(ctx).Error(err, "Refused an allocation")
			return nil, err
		}
		reply := &pluginapi.ContainerAllocateResponse{}
		for _, d := range devices {
			if !s.options.InjectNRI {
				reply.CdiDevices = append(reply.CdiDevices, &pluginapi.CDIDevice{Name: cdiKind + "=" + d.Name})
			}
		}
		response.ContainerResponses = append(response.ContainerResponses, reply)
	}
	// The call does not say which pod it is for. That is told once NRI is back.
	if err := s.agent.RuntimeErr(); err != nil && !s.options.InjectNRI && s.options.Terms[s.class].Memlock != grant.Inherit {
		s.agent.Events.WarnNode(nri.MemlockNotRaised, fmt.Sprintf(
			"a pod gets %s, but memlock was not raised, because %v. Enable NRI in the container runtime, or raise the runtime's own LimitMEMLOCK", s.name, err))
	}
	return response, nil
}

func (s *service) admit(ids []string) ([]device.Device, error) {
	states := s.states()
	var devices []device.Device
	for _, id := range slices.Sorted(slices.Values(ids)) {
		name, _ := api.ParseID(id)
		i := slices.IndexFunc(states, func(state health.State) bool { return state.Name == name })
		switch {
		case i < 0:
			return nil, fmt.Errorf("this node has no device %q", id)
		case !states[i].Healthy():
			return nil, fmt.Errorf("device %s cannot be handed out: %s", name, states[i].Reason)
		case slices.ContainsFunc(devices, func(d device.Device) bool { return d.Name == name }):
			return nil, fmt.Errorf("the container asks for %d devices, but fewer cards than that have a free share; ask for no more than the node has cards, or wait for other pods to finish", len(ids))
		}
		devices = append(devices, states[i].Device)
	}
	if err := s.agent.Rivals.Admit(devices...); err != nil {
		return nil, err
	}
	return devices, s.syncSpec()
}

// PreStartContainer holds a container back while it would start without its
// devices. Unlike a refused allocation, this is retried.
func (s *service) PreStartContainer(context.Context, *pluginapi.PreStartContainerRequest) (*pluginapi.PreStartContainerResponse, error) {
	if err := s.agent.RuntimeErr(); err != nil {
		return nil, fmt.Errorf("fabricwire: devices are injected through NRI, and %w; enable NRI in the container runtime", err)
	}
	if _, err := readAllocations(s.options.DevicePluginDir); err != nil {
		return nil, fmt.Errorf("fabricwire: %w", access.Explain(err))
	}
	return &pluginapi.PreStartContainerResponse{}, nil
}
