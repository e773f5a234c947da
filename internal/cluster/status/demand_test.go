package status

import (
	"fmt"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
)

func TestClassesUnderDRANETsNameAreUnderstood(t *testing.T) {
	for test, want := range map[string]string{
		`.?pciDevice.orValue("") == "Elastic Fabric Adapter (EFA)"`: "[efa]",
		`.?type.orValue("") == "neuron"`:                            "[neuron]",
		`.?type.orValue("") in ["infiniband", "roce"]`:              "[infiniband roce]",
	} {
		selector := resourceapi.CELDeviceSelector{Expression: `device.driver == "dra.net" && device.attributes["dra.net"]` + test}
		class := &resourceapi.DeviceClass{Spec: resourceapi.DeviceClassSpec{Selectors: []resourceapi.DeviceSelector{{CEL: &selector}}}}
		if ours, filter, selective := readClass(class, "dra.net"); !ours || selective || filter.shuns || fmt.Sprint(filter.kinds) != want {
			t.Errorf("%s: got %t, %+v, %t", test, ours, filter, selective)
		}
	}
}
