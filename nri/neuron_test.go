package nri

import (
	"testing"

	"github.com/containerd/nri/pkg/api"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/device"
)

func TestANeuronNodeIsStaleOnlyInThePlaceOfADueOne(t *testing.T) {
	has := &api.Container{Linux: &api.LinuxContainer{Devices: []*api.LinuxDevice{{Path: "/dev/neuron0", Type: "c", Major: 243}}}}
	for node, want := range map[device.Node]bool{
		{Path: "/dev/neuron0", Major: 243}:                        false,
		{Path: "/dev/neuron0", Major: 242}:                        true,
		{Path: "/dev/infiniband/uverbs0", Major: 231, Minor: 192}: false,
	} {
		if got := compare(has, cdi.Edits{Nodes: []device.Node{node}}).stale(); got != want {
			t.Errorf("when %s is due, stale is %v", node, got)
		}
	}
}
