package deviceplugin

import (
	"cmp"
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
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/node/kubelet"
	"github.com/fabricwire/fabricwire/internal/node/metrics"
)

// listRefresh is how often an unchanged list is sent again. A kubelet that lets two
// plugins serve one resource, as 1.37 does, keeps the last list that either sent.
// After an update that can be the old pod's.
const listRefresh = time.Minute

// checkpointRefresh replaces it while another plugin's holder shows only in the kubelet's checkpoint, which each list brings up to date.
const checkpointRefresh = 5 * time.Second

// service takes the kubelet's calls during one registration.
type service struct {
	pluginapi.UnimplementedDevicePluginServer
	*resource
	// watched is closed once the kubelet has been sent the devices.
	watched chan struct{}
	once    sync.Once
	// preStart holds for the whole registration.
	preStart bool
	// end ends the registration, and closes ended.
	ended <-chan struct{}
	end   func()
}

// needsPreStart asks for PreStartContainer only where it is needed, since it keeps containers from
// restarting while the plugin is down. It also stops every container that got its limit through DRA.
func (r *resource) needsPreStart(state *node.State) bool {
	return r.env.InjectNRI && !r.hasLimitViaDRA(state)
}

func (s *service) pluginOptions() *pluginapi.DevicePluginOptions {
	return &pluginapi.DevicePluginOptions{GetPreferredAllocationAvailable: true, PreStartRequired: s.preStart}
}

// GetDevicePluginOptions implements the kubelet's API.
func (s *service) GetDevicePluginOptions(context.Context, *pluginapi.Empty) (*pluginapi.DevicePluginOptions, error) {
	return s.pluginOptions(), nil
}

// ListAndWatch sends the devices whenever they change, for as long as the resource should be registered in this way.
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
	var predecessor api.Mode
	var stale <-chan time.Time
	for due, resend := true, s.resend.Wait(); ; {
		state := s.env.State()
		if !s.registers(state) {
			s.standBy(stream.Context())
			return nil
		}
		if s.preStart != s.needsPreStart(state) {
			return nil
		}
		// The kubelet may have the predecessor's last list.
		due, predecessor = due || predecessor != state.Predecessor, state.Predecessor
		if stale == nil && state.Conflicts.Unlisted() {
			due, stale = true, time.After(checkpointRefresh)
		}
		list := s.offer(state)
		if due || !proto.Equal(list, sent) {
			s.adopt(state)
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
		case <-s.ended:
			return nil
		case <-state.Replaced():
		case <-resend:
			due, resend = true, s.resend.Wait()
		case <-stale:
			stale = nil
		case <-refresh.C:
			due = true
		}
	}
}

// standBy keeps the stream open and silent while another plugin has registered
// under the same name. Before 1.37 the kubelet would drop that one if this one hung up.
func (s *service) standBy(ctx context.Context) {
	for state := s.env.State(); state.Conflicts.Registers(s.name); state = s.env.State() {
		select {
		case <-ctx.Done():
			return
		case <-s.ended:
			return
		case <-state.Replaced():
		}
	}
}

// GetPreferredAllocation implements the kubelet's API.
func (s *service) GetPreferredAllocation(_ context.Context, request *pluginapi.PreferredAllocationRequest) (*pluginapi.PreferredAllocationResponse, error) {
	state, response := s.env.State(), &pluginapi.PreferredAllocationResponse{}
	// A withheld card is available to the kubelet for a moment after its holder has ended.
	offered := slices.DeleteFunc(s.devices(state), func(d node.Device) bool { return refusal(d) != nil })
	places := placesOf(offered, state.Host.Accelerators)
	for _, c := range request.GetContainerRequests() {
		available, required, size := c.GetAvailableDeviceIDs(), c.GetMustIncludeDeviceIDs(), int(c.GetAllocationSize())
		var ids []string
		if s.pool.AllCards {
			ids = preferUnits(available, required, size)
		} else {
			ids = prefer(places, available, required, size)
		}
		response.ContainerResponses = append(response.ContainerResponses, &pluginapi.ContainerPreferredAllocationResponse{DeviceIDs: ids})
	}
	return response, nil
}

// Allocate returns only names. The kubelet replays the reply at every
// restart of the container, even after a reboot, when a node's path may be
// another card's.
func (s *service) Allocate(ctx context.Context, request *pluginapi.AllocateRequest) (*pluginapi.AllocateResponse, error) {
	response := &pluginapi.AllocateResponse{}
	for _, c := range request.GetContainerRequests() {
		start := time.Now()
		devices, err := s.admit(ctx, c.GetDevicesIds())
		metrics.Prepare.Observe(start, err)
		if err != nil {
			err = fmt.Errorf("fabricwire: %s: %w", s.name, access.Explain(err))
			klog.FromContext(ctx).Error(err, "Refused an allocation")
			return nil, err
		}
		reply := &pluginapi.ContainerAllocateResponse{}
		if s.pool.AllCards {
			reply.Annotations = recordOf(devices)
		}
		for _, d := range devices {
			if !s.env.InjectNRI {
				reply.CdiDevices = append(reply.CdiDevices, &pluginapi.CDIDevice{Name: cdiKind + "=" + d.Name})
			}
		}
		response.ContainerResponses = append(response.ContainerResponses, reply)
	}
	return response, nil
}

// admit checks the kubelet's choice, and books it in the ledger.
func (s *service) admit(ctx context.Context, ids []string) ([]device.Device, error) {
	if err := s.env.State().Delivery.Err(); err != nil {
		return nil, err
	}
	devices, holds, err := s.resolve(s.env.State(), ids)
	if err != nil {
		return nil, err
	}
	// The cards are read while the rivals' sockets are tried.
	healthy := s.env.Probe.Check(devices)
	if err := cmp.Or(s.env.Rivals.Admit(devices...), healthy()); err != nil {
		return nil, err
	}
	// The kubelet admits no other pod meanwhile, and sets no deadline.
	ctx, cancel := context.WithTimeout(ctx, drainLimit)
	defer cancel()
	return devices, s.env.Ledger.With(ctx, func(ledger *grant.Ledger) error {
		if err := s.spec.sync(ledger); err != nil {
			return err
		}
		if err := ledger.CheckShares(holds, s.pool.Shares); err != nil {
			return err
		}
		return ledger.AdmitLimit(holds, time.Now())
	})
}

// PreStartContainer holds a container back while it would start without its
// devices. Unlike a refused allocation, this is retried.
func (s *service) PreStartContainer(context.Context, *pluginapi.PreStartContainerRequest) (*pluginapi.PreStartContainerResponse, error) {
	if err := s.env.Runtime.Err(); err != nil {
		return nil, fmt.Errorf("fabricwire: devices are injected through NRI, and %w; enable NRI in the container runtime", err)
	}
	if _, err := kubelet.ReadAllocations(s.env.DevicePluginDir); err != nil {
		return nil, fmt.Errorf("fabricwire: %w", access.Explain(err))
	}
	return &pluginapi.PreStartContainerResponse{}, nil
}
