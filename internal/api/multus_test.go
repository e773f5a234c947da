package api_test

import (
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
)

func TestMultusAttributes(t *testing.T) {
	const function = "/sys/devices/pci0000:00/0000:00:02.0"
	virtual := device.Device{Name: "pci-0000-00-02-1", Type: device.RoCE, PCI: device.PCI{Address: "0000:00:02.1"}}
	sub := device.Device{Name: "sf-0000-00-02-0-88", Type: device.RoCE, SysPath: function + "/mlx5_core.sf.2/infiniband/mlx5_2"}
	soft := device.Device{Name: "netdev-d0", Type: device.RoCE, SysPath: "/sys/devices/virtual/infiniband/rxe0"}
	for name, c := range map[string]struct {
		device       device.Device
		resource, id string
	}{
		"virtual function":    {virtual, "rdma/vf", "0000:00:02.1"},
		"sub-function":        {sub, "rdma/hca", "mlx5_core.sf.2"},
		"soft-RoCE":           {soft, "rdma/hca", "netdev-d0"},
		"no resource":         {virtual, "", ""},
		"too long a resource": {virtual, "rdma/" + strings.Repeat("x", 60), ""},
		"EFA":                 {device.Device{Type: device.EFA, PCI: virtual.PCI}, "vpc.amazonaws.com/efa", ""},
		"Neuron":              {device.Device{Name: "neuron-0", Type: device.Neuron}, "aws.amazon.com/neuron", ""},
	} {
		t.Run(name, func(t *testing.T) {
			all := api.Attributes{}
			api.AddMultusAttributes(all, c.device, c.resource)
			if c.id == "" {
				if len(all) > 0 {
					t.Errorf("got %v, want no attribute", all)
				}
				return
			}
			id, resource := all["k8s.cni.cncf.io/deviceID"].StringValue, all["k8s.cni.cncf.io/resourceName"].StringValue
			if id == nil || resource == nil || *id != c.id || *resource != c.resource {
				t.Errorf("got %v, want %s of %s", all, c.id, c.resource)
			}
		})
	}
}
