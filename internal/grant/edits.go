// Package grant owns who holds which devices, and what a holder receives.
package grant

import (
	"errors"
	"slices"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/device"
)

// ErrExclusiveNetns refuses a verbs device to a pod that could not see it.
var ErrExclusiveNetns = errors.New("this node's RDMA netns mode is exclusive, so a pod with its own network namespace would see no device; " +
	"set hostNetwork: true, or have the node's administrator boot it in mode shared (ib_core netns_mode=1)")

// NeedsHostNetwork reports whether a pod with a network namespace of its own would not see the device.
func NeedsHostNetwork(host device.Snapshot, d device.Device) bool {
	return host.ExclusiveNetns && d.Type != device.Neuron
}

// Terms are what comes with a device besides its own node.
type Terms struct {
	Memlock Memlock     `json:"memlock"`
	Mounts  []cdi.Mount `json:"mounts,omitempty"`
	UMAD    bool        `json:"umad,omitempty"`
}

// Edits is the one place that decides what the holder of a device receives. CDI
// specs and NRI adjustments only encode its result.
func Edits(host device.Snapshot, d device.Device, terms Terms) cdi.Edits {
	edits := cdi.Edits{Nodes: slices.Clone(d.Nodes), Mounts: terms.Mounts, Memlock: uint64(terms.Memlock)}
	if terms.UMAD {
		edits.Nodes = append(edits.Nodes, d.UMADNodes...)
	}
	if host.RDMACM != nil && slices.Contains([]device.Type{device.InfiniBand, device.RoCE, device.IWARP}, d.Type) {
		edits.Nodes = append(edits.Nodes, *host.RDMACM)
	}
	return edits
}

// Merge returns what the holder of several devices receives: each node once, the
// highest limit, and for each path the last mount, as a runtime would choose.
func Merge(all ...cdi.Edits) cdi.Edits {
	var merged cdi.Edits
	seen := map[device.Node]bool{}
	for _, edits := range all {
		for _, node := range edits.Nodes {
			if !seen[node] {
				seen[node] = true
				merged.Nodes = append(merged.Nodes, node)
			}
		}
		for _, mount := range edits.Mounts {
			merged.Mounts = slices.DeleteFunc(merged.Mounts, func(m cdi.Mount) bool { return m.ContainerPath == mount.ContainerPath })
			merged.Mounts = append(merged.Mounts, mount)
		}
		merged.Memlock = max(merged.Memlock, edits.Memlock)
	}
	return merged
}
