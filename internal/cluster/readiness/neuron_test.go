package readiness

import (
	"testing"

	resourceapi "k8s.io/api/resource/v1"
)

func TestNeuronDevicesCountNeitherAsHealthyNorAsFaults(t *testing.T) {
	of := func(kind string, taints ...resourceapi.DeviceTaint) resourceapi.Device {
		return resourceapi.Device{Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{"type": {StringValue: &kind}}, Taints: taints}
	}
	lost := resourceapi.DeviceTaint{Key: "fabricwire.io/unhealthy", Effect: resourceapi.DeviceTaintEffectNoSchedule}
	got := SliceOf(&resourceapi.ResourceSlice{Spec: resourceapi.ResourceSliceSpec{Devices: []resourceapi.Device{of("efa"), of("neuron"), of("neuron", lost)}}})
	if got.Healthy != 1 || len(got.Faults) > 0 {
		t.Errorf("got %+v, want just the EFA", got)
	}
}
