package readiness

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/fabricwire/fabricwire/internal/output/natural"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// Slice is what matters of a ResourceSlice. A node has one pool.
type Slice struct {
	Node string
	// Owner is the UID of the Node for which the slice was published, if it says.
	Owner types.UID
	// Generation and Siblings are the pool's generation and its number of slices.
	Generation, Siblings int64
	Healthy              int
	Faults               []Fault
}

// Fault is a published device that new claims do not get.
type Fault struct{ Device, Code string }

// SliceOf reduces a ResourceSlice.
func SliceOf(slice *resourceapi.ResourceSlice) Slice {
	s := Slice{Node: ptr.Deref(slice.Spec.NodeName, ""), Generation: slice.Spec.Pool.Generation, Siblings: slice.Spec.Pool.ResourceSliceCount}
	for _, owner := range slice.OwnerReferences {
		if owner.Kind == "Node" {
			s.Owner = owner.UID
		}
	}
	for _, device := range slice.Spec.Devices {
		if !IsFabric(device) {
			continue
		}
		if code := FaultOf(device); code != "" {
			s.Faults = append(s.Faults, Fault{device.Name, code})
		} else {
			s.Healthy++
		}
	}
	return s
}

// IsFabric is false for an accelerator that the driver also serves.
func IsFabric(device resourceapi.Device) bool {
	return ptr.Deref(device.Attributes["type"].StringValue, "") != "neuron"
}

// FaultOf returns the finding code in the taint that keeps a device from new
// claims, or "" for a healthy device.
func FaultOf(device resourceapi.Device) string {
	for _, taint := range device.Taints {
		if taint.Effect == resourceapi.DeviceTaintEffectNoSchedule || taint.Effect == resourceapi.DeviceTaintEffectNoExecute {
			return cmp.Or(taint.Value, taint.Key)
		}
	}
	return ""
}

// pool is a node's devices as the scheduler sees them.
type pool struct {
	slices   int
	complete bool
	healthy  int
	faults   []Fault
}

// poolOf leaves out slices of an older generation, and those left by an earlier
// machine of the same name.
func poolOf(node Node, all []Slice) pool {
	var p pool
	var generation int64
	for _, s := range all {
		if s.Owner != "" && s.Owner != node.UID || s.Generation < generation {
			continue
		}
		if s.Generation > generation {
			p, generation = pool{}, s.Generation
		}
		p.slices++
		p.complete = int64(p.slices) >= s.Siblings
		p.healthy += s.Healthy
		p.faults = append(p.faults, s.Faults...)
	}
	return p
}

// describe groups devices by fault: "port-down: pci-0000-4f-00-0".
func describe(faults []Fault) string {
	devices := map[string][]string{}
	for _, f := range faults {
		devices[f.Code] = append(devices[f.Code], f.Device)
	}
	var parts []string
	for _, code := range slices.Sorted(maps.Keys(devices)) {
		natural.Sort(devices[code])
		parts = append(parts, code+": "+text.Some(devices[code], 3))
	}
	return strings.Join(parts, "; ")
}
