package deviceplugin

import (
	"context"
	"slices"
	"strings"

	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/nri"
)

func (p *Plugin) due(_ context.Context, c nri.Container) (nri.Due, error) {
	host := p.agent.Inventory.Current().Host
	var holdings []grant.Holding
	for _, name := range p.devicesOf(c, host) {
		d, _ := host.Find(name)
		holdings = append(holdings, grant.Holding{Device: name, Terms: p.termsOf(d)})
	}
	edits, err := p.agent.EditsNow(c, holdings)
	return nri.Due{Edits: edits, ViaNRI: p.options.InjectNRI}, err
}

// devicesOf prefers the runtime's CDI names. An old runtime shows none, and a
// container that was allocated under --inject=nri has none.
func (p *Plugin) devicesOf(c nri.Container, host device.Snapshot) []string {
	var names []string
	for _, qualified := range c.CDINames {
		if name, ours := strings.CutPrefix(qualified, cdiKind+"="); ours {
			names = append(names, name)
		}
	}
	if len(names) > 0 || p.namesTellAll(c) {
		return names
	}
	allocations, err := readAllocations(p.options.DevicePluginDir)
	if err != nil {
		// An error would stop every container on the node. PreStartContainer stops those that depend on it.
		klog.FromContext(p.ctx).Error(err, "Cannot tell whether a container holds devices", "pod", klog.KRef(c.Namespace, c.PodName), "container", c.Name)
	}
	for _, a := range allocations {
		if a.PodUID != c.PodUID || a.ContainerName != c.Name || p.options.Resources.Class(a.ResourceName) == "" {
			continue
		}
		for _, ids := range a.DeviceIDs {
			for _, id := range ids {
				if name, _ := api.ParseID(id); api.IsDeviceName(name, host) {
					names = append(names, name)
				}
			}
		}
	}
	slices.Sort(names)
	return names
}

// namesTellAll spares most containers a read of the kubelet's checkpoint. Whatever
// this process allocated has CDI names; an earlier one may have given none.
func (p *Plugin) namesTellAll(c nri.Container) bool {
	if !c.CDINamesKnown || p.options.InjectNRI || !p.registered.Load() {
		return false
	}
	earlier, err := p.earlierPods()
	return err == nil && !earlier[c.PodUID]
}

func (p *Plugin) allocatedPods() (map[string]bool, error) {
	allocations, err := readAllocations(p.options.DevicePluginDir)
	pods := map[string]bool{}
	for _, a := range allocations {
		pods[a.PodUID] = true
	}
	return pods, err
}

func (p *Plugin) warnHolders(before, now device.Snapshot) {
	news := grant.Changes(before, now)
	if len(news) == 0 {
		return
	}
	containers, _ := p.agent.Running()
	for _, c := range containers {
		for _, name := range p.devicesOf(c, before) {
			if message := news[name]; message != "" {
				p.agent.Events.WarnContainer(c, nri.DeviceChanged, message)
			}
		}
	}
}
