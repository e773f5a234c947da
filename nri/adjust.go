package nri

import (
	"os"
	"slices"
	"strings"

	"github.com/containerd/nri/pkg/api"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/device"
)

// shortfall is how a container differs from what it is due.
type shortfall struct {
	nodes  []device.Node
	mounts []cdi.Mount
	// foreign are verbs nodes that it has and is not due.
	foreign []device.Node
	// gated is true if it has the [Gate].
	gated bool
}

func compare(c *api.Container, due cdi.Edits) shortfall {
	var s shortfall
	var present []device.Node
	for _, d := range c.GetLinux().GetDevices() {
		node := device.Node{Path: d.GetPath(), Major: uint32(d.GetMajor()), Minor: uint32(d.GetMinor())}
		present = append(present, node)
		// Neuron nodes are often another plugin's, so one counts only in the place of a due one.
		displaces := slices.ContainsFunc(due.Nodes, func(n device.Node) bool { return n.Path == node.Path })
		if (displaces || strings.HasPrefix(node.Path, "/dev/infiniband/uverbs")) && !slices.Contains(due.Nodes, node) {
			s.foreign = append(s.foreign, node)
		}
	}
	for _, node := range due.Nodes {
		if !slices.Contains(present, node) {
			s.nodes = append(s.nodes, node)
		}
	}
	for _, mount := range due.Mounts {
		same := func(m *api.Mount) bool {
			return m.GetDestination() == mount.ContainerPath && m.GetSource() == mount.HostPath
		}
		if !slices.ContainsFunc(c.GetMounts(), same) {
			s.mounts = append(s.mounts, mount)
		}
	}
	s.gated = slices.ContainsFunc(c.GetMounts(), func(m *api.Mount) bool { return m.GetSource() == Gate.HostPath })
	return s
}

// stale reports whether the container was given other nodes in place of its own,
// as a spec from before a renumbering does. Extra nodes alone are another
// plugin's or a privileged pod's doing.
func (s shortfall) stale() bool { return len(s.nodes) > 0 && len(s.foreign) > 0 }

// adjustment adds only what is not there already. Two plugins that set the same
// thing fail the container, and during a rolling update there are two of this one.
func (s shortfall) adjustment() *api.ContainerAdjustment {
	adjust := &api.ContainerAdjustment{}
	for _, node := range s.nodes {
		adjust.AddDevice(&api.LinuxDevice{
			Path: node.Path, Type: "c", Major: int64(node.Major), Minor: int64(node.Minor), FileMode: api.FileMode(cdi.NodeMode),
		})
	}
	mounts := s.mounts
	if s.gated {
		// Older runtimes cannot remove a mount, but all can replace one.
		mounts = append(mounts, cdi.Mount{HostPath: os.DevNull, ContainerPath: Gate.ContainerPath})
	}
	for _, mount := range mounts {
		adjust.AddMount(&api.Mount{Source: mount.HostPath, Destination: mount.ContainerPath, Type: "bind", Options: mount.Options()})
	}
	return adjust
}

func listNodes(nodes []device.Node) string {
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = node.String()
	}
	return strings.Join(names, ", ")
}
