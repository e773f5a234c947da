package dra

import (
	"context"
	"fmt"
	"slices"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/node/health"
)

// healthRenewal is within the 30 s after which the kubelet of 1.34 forgets a report,
// whatever that asks for. Any kubelet also forgets them all when the old pod of an update hangs up.
const healthRenewal = 15 * time.Second

// WatchHealthStatus feeds the allocatedResourcesStatus of holders' pods.
func (s kubeletService) WatchHealthStatus(ctx context.Context, reports chan<- kubeletplugin.DeviceHealthReport) error {
	// The server's shutdown waits for this call.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.stopping, cancel)()
	known := map[string]bool{}
	for {
		state := s.env.State()
		select {
		case reports <- healthReport(s.env.NodeName, slices.Concat(state.Devices, state.Excluded), known):
		case <-ctx.Done():
			return nil
		}
		select {
		case <-state.Replaced():
		case <-time.After(healthRenewal):
		case <-ctx.Done():
			return nil
		}
	}
}

// healthReport covers the devices of now, and those in known that have been
// deleted since the last report. It updates known.
func healthReport(pool string, devices []node.Device, known map[string]bool) kubeletplugin.DeviceHealthReport {
	var report kubeletplugin.DeviceHealthReport
	add := func(name, fault string) {
		status := kubeletplugin.HealthStatusHealthy
		if fault != "" {
			status = kubeletplugin.HealthStatusUnhealthy
		}
		report.Devices = append(report.Devices, kubeletplugin.DeviceHealth{
			PoolName: pool, DeviceName: name, Health: status, Message: fault,
			LastUpdated: time.Now(), HealthCheckTimeout: 6 * healthRenewal,
		})
	}
	for _, d := range devices {
		add(d.Name, d.Reason)
		delete(known, d.Name)
	}
	for name := range known {
		add(name, "it has been deleted")
	}
	clear(known)
	for _, d := range devices {
		known[d.Name] = true
	}
	return report
}

// checkHealth starts to read a claim's cards, which may have failed since the scheduler chose them. A claim
// may want a card whose port is down. A dead EFA is of no use to any.
func checkHealth(env *node.Env, claim *resourceapi.ResourceClaim) (verdict func() error) {
	taint := resourceapi.DeviceTaint{Key: api.UnhealthyTaint, Value: health.PortDown, Effect: resourceapi.DeviceTaintEffectNoSchedule}
	tolerates := func(t resourceapi.DeviceToleration) bool { return resourceclaim.ToleratesTaint(t, taint) }
	host, results := env.State().Host, claim.Status.Allocation.Devices.Results
	devices := make([]device.Device, 0, len(results))
	for _, result := range results {
		d, found := host.Find(result.Device)
		mayBeDown := ptr.Deref(result.AdminAccess, false) || slices.ContainsFunc(result.Tolerations, tolerates)
		if found && result.Driver == env.DriverName && (d.Type == device.EFA && d.Up() || !mayBeDown) {
			devices = append(devices, d)
		}
	}
	check := env.Probe.Check(devices)
	return func() error {
		if err := check(); err != nil {
			return fmt.Errorf("%w; repair it, or delete the pod so that it gets another", err)
		}
		return nil
	}
}
