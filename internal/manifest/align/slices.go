package align

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/manifest/claim"
)

// acceleratorDrivers are the vendors' DRA drivers. Each has a DeviceClass of its own name.
var acceleratorDrivers = map[string]Kind{"gpu.nvidia.com": GPU, "gpu.amd.com": GPU, "neuron.aws.com": Neuron}

// FromNode returns the machine that a node's ResourceSlices show, in use or not. driver is fabricwire's name there.
func FromNode(ctx context.Context, client kubernetes.Interface, node, driver string) (*Machine, error) {
	list, err := client.ResourceV1().ResourceSlices().List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector(resourceapi.ResourceSliceSelectorNodeName, node).String(),
	})
	if err != nil {
		return nil, fmt.Errorf("list the ResourceSlices of node %q: %w", node, err)
	}
	if !slices.ContainsFunc(list.Items, func(s resourceapi.ResourceSlice) bool { return s.Spec.Driver == driver }) {
		return nil, fmt.Errorf("node %q has no ResourceSlice of driver %s; check its name, and that fabricwire serves DRA there", node, driver)
	}
	return fromSlices(list.Items, driver), nil
}

func fromSlices(all []resourceapi.ResourceSlice, driver string) *Machine {
	type pool struct{ driver, name string }
	newest := map[pool]int64{}
	for _, s := range all {
		key := pool{s.Spec.Driver, s.Spec.Pool.Name}
		newest[key] = max(newest[key], s.Spec.Pool.Generation)
	}
	m := newMachine()
	m.hint = "; a node's slices show them only if a DRA driver serves them"
	for _, s := range all {
		if s.Spec.Pool.Generation < newest[pool{s.Spec.Driver, s.Spec.Pool.Name}] {
			continue
		}
		for _, d := range s.Spec.Devices {
			p := place{}
			for name, attribute := range d.Attributes {
				p[string(name)] = valueOf(attribute)
			}
			kind, isVendors := acceleratorDrivers[s.Spec.Driver]
			switch {
			case s.Spec.Driver == driver:
				kind = Kind(api.ClassOf(device.Type(p["type"])))
				shares := d.Capacity[claim.SharesCapacity].Value
				m.shares = max(m.shares, int(shares.Value()))
			case !isVendors || slices.Contains([]string{"mig", "vfio", "amdgpu-partition"}, p["type"]):
				continue
			default:
				m.classes[kind] = s.Spec.Driver
			}
			m.add(kind, p, readiness.FaultOf(d) == "")
		}
	}
	return m
}

func valueOf(attribute resourceapi.DeviceAttribute) string {
	switch {
	case attribute.StringValue != nil:
		return *attribute.StringValue
	case attribute.IntValue != nil:
		return strconv.FormatInt(*attribute.IntValue, 10)
	case len(attribute.IntValues) > 0: // A list of NUMA nodes starts with the device's own.
		return strconv.FormatInt(attribute.IntValues[0], 10)
	}
	return ""
}
