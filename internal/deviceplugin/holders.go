package deviceplugin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/extended"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/hostfs"
	"github.com/fabricwire/fabricwire/nri"
)

// holders is the [nri.Source] for the kubelet's allocations.
type holders struct{ *Plugin }

// Edits implements [nri.Source].
func (s holders) Edits(_ context.Context, c nri.Container) (cdi.Edits, error) {
	host := s.inventory.Current().Host
	var all []cdi.Edits
	for _, name := range s.devicesOf(c, host) {
		d, usable := host.Find(name)
		switch {
		case !usable:
			_, err := grant.Holding{Device: name}.Edits(host)
			return cdi.Edits{}, err
		case !s.options.Host.Current(d):
			// This is the last moment at which a stale number can be caught.
			return cdi.Edits{}, fmt.Errorf("device %s has just changed; the kubelet will retry", name)
		case host.ExclusiveNetns && !c.HostNetwork && d.Type != device.Neuron:
			return cdi.Edits{}, grant.ErrExclusiveNetns
		}
		all = append(all, s.editsOf(host, d))
	}
	edits := grant.Merge(all...)
	edits.ViaNRI = s.options.InjectNRI
	edits.Memlock = s.memlock.Limit(c, edits.Memlock)
	return edits, nil
}

// Adjusted checks that the runtime could set the limit.
func (s holders) Adjusted(c nri.Container, memlock uint64) { s.memlock.Verify(s.ctx, c, memlock) }

// Warn raises an Event on the container's pod.
func (s holders) Warn(c nri.Container, reason, message string) {
	s.events.WarnContainer(c, reason, message)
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
	if len(names) > 0 {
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
				if name, _ := extended.ParseID(id); extended.IsDeviceName(name, host) {
					names = append(names, name)
				}
			}
		}
	}
	slices.Sort(names)
	return names
}

// allocation is one container's share of one resource.
type allocation struct {
	PodUID, ContainerName, ResourceName string
	// DeviceIDs are by NUMA node.
	DeviceIDs map[int64][]string
}

// readAllocations reads the kubelet's checkpoint, which it replaces atomically
// before it creates a container. The pod-resources API would not do: it leaves
// out init containers and pods' UIDs.
func readAllocations(dir string) ([]allocation, error) {
	const file, limit = "kubelet_internal_checkpoint", 64 << 20
	var checkpoint struct {
		Data *struct{ PodDeviceEntries []allocation }
	}
	data, err := hostfs.Bytes(os.DirFS(dir), file, limit)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &checkpoint)
	}
	if err == nil && checkpoint.Data == nil {
		err = errors.New("its format is unknown")
	}
	if err != nil {
		return nil, fmt.Errorf("read the kubelet's allocations from %s/%s: %w", dir, file, err)
	}
	return checkpoint.Data.PodDeviceEntries, nil
}

// warnHolders tells pods whose device went or was renumbered. A running
// container keeps the nodes that it started with.
func (p *Plugin) warnHolders(before, now device.Snapshot) {
	news := map[string]string{}
	for _, was := range before.Devices {
		if is, has := now.Find(was.Name); !has {
			_, err := grant.Holding{Device: was.Name}.Edits(now)
			news[was.Name] = fmt.Sprintf("%v; containers that hold it cannot start until it is back", err)
		} else if !slices.Equal(was.Nodes, is.Nodes) {
			news[was.Name] = fmt.Sprintf("device %s is now %s; restart containers that started before this", is.Name, is.Nodes[0])
		}
	}
	if len(news) == 0 || p.runtime == nil {
		return
	}
	containers, _ := p.runtime.Running()
	for _, c := range containers {
		for _, name := range p.devicesOf(c, before) {
			if message := news[name]; message != "" {
				p.events.WarnContainer(c, nri.DeviceChanged, message)
			}
		}
	}
}
