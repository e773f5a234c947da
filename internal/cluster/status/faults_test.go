package status

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

func TestARunningPodsFailedDevicesAreNamed(t *testing.T) {
	health := func(resource, state string) string {
		return "containerStatuses: [allocatedResourcesStatus: [{name: " + resource + ", resources: [{resourceID: 'pci-1::2', health: " + state + "}]}]]"
	}
	ready := func(driver, status string) string {
		return "{driver: " + driver + ", device: pci-0, conditions: [{type: Ready, status: '" + status + "', message: it is dead}]}"
	}
	for _, c := range []struct{ pod, device, want string }{
		{"", ready("fabricwire.io", "True"), ""},
		{"", ready("gpu.example.com", "False"), ""},
		{health("vpc.amazonaws.com/efa", "Healthy"), "", ""},
		{health("nvidia.com/gpu", "Unhealthy"), ready("fabricwire.io", "True"), ""},
		{"", ready("fabricwire.io", "False"), "\n  pci-0 of claim c is not ready: it is dead"},
		{health("vpc.amazonaws.com/efa", "Unhealthy"), "", "\n  pci-1 is unhealthy: `fabricwire status` gives its node's cause"},
		{"", "", ": fabricwire's last warning to it was DeviceChanged: it has gone"},
	} {
		client := cluster(t,
			decode[corev1.Pod](t, "{metadata: {name: p, namespace: ns}, spec: {nodeName: gpu-2, resourceClaims: [resourceClaimName: c]}, status: {phase: Running, "+c.pod+"}}"),
			decode[resourceapi.ResourceClaim](t, "{metadata: {name: c, namespace: ns}, status: {devices: ["+c.device+"]}}"),
			decode[corev1.Event](t, "{metadata: {name: e, namespace: ns}, source: {component: fabricwire}, reason: DeviceChanged, message: it has gone}"))
		sources := readiness.Sources{Client: client, Driver: readiness.Driver{Name: driver, Resources: []string{legacy}}}
		result, err := Describe(t.Context(), sources, Options{Pod: types.NamespacedName{Namespace: "ns", Name: "p"}})
		var out strings.Builder
		testkit.Must(t, err, result.Print(&out))
		got := out.String()
		if result.Failed() != strings.HasPrefix(c.want, "\n") {
			t.Errorf("%q counts as a failure: %t", got, result.Failed())
		}
		if want := "Pod ns/p is Running on node gpu-2" + c.want; strings.TrimSpace(got) != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
