package dra

import (
	"context"
	"time"

	"k8s.io/dynamic-resource-allocation/kubeletplugin"
)

// healthRenewal is within the 30 s after which the kubelet of 1.34 forgets a report,
// whatever that asks for. Any kubelet also forgets them all when the old pod of an update hangs up.
const healthRenewal = 15 * time.Second

// WatchHealthStatus feeds the allocatedResourcesStatus of holders' pods.
func (s kubeletService) WatchHealthStatus(ctx context.Context, reports chan<- kubeletplugin.DeviceHealthReport) error {
	// The server's shutdown waits for this call.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	known := map[string]bool{}
	for {
		changed := s.agent.Inventory.Changed.Wait()
		select {
		case reports <- s.healthReport(known):
		case <-ctx.Done():
			return nil
		}
		select {
		case <-changed:
		case <-time.After(healthRenewal):
		case <-ctx.Done():
			return nil
		}
	}
}

// healthReport covers the devices of now, and those in known that have been
// deleted since the last report. It updates known.
func (d *Driver) healthReport(known map[string]bool) kubeletplugin.DeviceHealthReport {
	var report kubeletplugin.DeviceHealthReport
	add := func(name, fault string) {
		status := kubeletplugin.HealthStatusHealthy
		if fault != "" {
			status = kubeletplugin.HealthStatusUnhealthy
		}
		report.Devices = append(report.Devices, kubeletplugin.DeviceHealth{
			PoolName: d.options.NodeName, DeviceName: name, Health: status, Message: fault,
			LastUpdated: time.Now(), HealthCheckTimeout: 6 * healthRenewal,
		})
	}
	states := d.agent.Inventory.Current().States
	for _, state := range states {
		add(state.Name, state.Reason)
		delete(known, state.Name)
	}
	for name := range known {
		add(name, "it has been deleted")
	}
	clear(known)
	for _, state := range states {
		known[state.Name] = true
	}
	return report
}
