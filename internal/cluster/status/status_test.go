package status

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/yaml"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
)

const (
	driver = "fabricwire.io"
	legacy = "vpc.amazonaws.com/efa"
)

func node(name, expected string, taints ...corev1.Taint) *corev1.Node {
	n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"name": name}}, Spec: corev1.NodeSpec{Taints: taints}}
	if expected != "" {
		n.Labels[api.ExpectedLabel] = expected
	}
	return n
}

// slice has a device for each state, two to a PCIe root.
func slice(node string, states ...string) *resourceapi.ResourceSlice {
	s := &resourceapi.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: node}}
	s.Spec.NodeName, s.Spec.Pool.ResourceSliceCount = &node, 1
	for i, state := range states {
		kind, fault, faulty := strings.Cut(state, ":")
		d := resourceapi.Device{Name: fmt.Sprint("pci-", i), Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{
			"type": {StringValue: &kind}, "resource.kubernetes.io/pcieRoot": {StringValue: new(fmt.Sprint(i / 2))},
		}}
		if faulty {
			d.Taints = []resourceapi.DeviceTaint{{Value: fault, Effect: resourceapi.DeviceTaintEffectNoSchedule}}
		}
		s.Spec.Devices = append(s.Spec.Devices, d)
	}
	return s
}

func decode[T any](t *testing.T, document string) *T {
	var object T
	if err := yaml.UnmarshalStrict([]byte(document), &object); err != nil {
		t.Fatal(err)
	}
	return &object
}

func cluster(t *testing.T, more ...runtime.Object) *fake.Clientset {
	plugin := node("plugin", "2")
	plugin.Status.Capacity = corev1.ResourceList{legacy: resource.MustParse("2")}
	plugin.Status.Allocatable = plugin.Status.Capacity
	gate := corev1.Taint{Key: api.GateTaint, Effect: corev1.TaintEffectNoSchedule}
	return fake.NewSimpleClientset(append(more,
		node("cpu", ""), slice("cpu"), node("fargate", ""), plugin,
		node("gpu-2", "4"), slice("gpu-2", "efa", "efa", "efa", "efa", "neuron"),
		node("gpu-10", ""), slice("gpu-10", "efa", "efa:port-down"),
		node("gpu-11", "4", gate), slice("gpu-11", "efa"),
		decode[resourceapi.DeviceClass](t, `{metadata: {name: efa}, spec: {selectors: [cel: {expression:
			'device.driver == "fabricwire.io" && device.attributes["fabricwire.io"].type == "efa"'}]}}`),
		decode[resourceapi.DeviceClass](t, `{metadata: {name: rdma}, spec: {selectors: [cel: {expression:
			'device.driver == "fabricwire.io" && !(device.attributes["fabricwire.io"].type in ["efa", "neuron"])'}]}}`),
		decode[resourceapi.DeviceClass](t, `{metadata: {name: gpu}, spec: {selectors: [cel: {expression: 'device.driver == "gpu.example"'}]}}`),
		decode[resourceapi.ResourceClaim](t, `{metadata: {name: held, namespace: ns}, status: {allocation: {devices: {results: [
			{driver: fabricwire.io, pool: gpu-2, device: pci-0}, {driver: fabricwire.io, pool: gpu-2, device: pci-4},
			{driver: fabricwire.io, pool: gpu-2, device: pci-1, adminAccess: true}, {driver: gpu.example, pool: gpu-2, device: pci-2}]}}}}`),
		decode[corev1.Pod](t, `{metadata: {name: old, namespace: ns}, spec: {nodeName: plugin, containers: [resources: {requests: {`+legacy+`: 1}}]}}`),
	)...)
}

func printed(t *testing.T, client *fake.Clientset, options Options) string {
	t.Helper()
	result, err := Describe(t.Context(), readiness.Sources{Client: client, Driver: readiness.Driver{Name: driver, Resources: []string{legacy}}}, options)
	var out strings.Builder
	if err := errors.Join(err, result.Print(&out)); err != nil {
		t.Fatal(err)
	}
	if !result.Failed() {
		t.Error("the result does not count as a failure")
	}
	return out.String()
}

func TestTableHasProblemsFirst(t *testing.T) {
	const want = `NODE    STATE             EXPECTED  PUBLISHED  HEALTHY  ALLOCATED  CAUSE
gpu-11  NotReady,Tainted  4         1          1        0          the plugin offers only 1 of 4
gpu-10  Degraded          -         2          1        0          port-down: pci-1
gpu-2   Ready             4         4          4        1          -
plugin  Ready             2         2          2        1          -

Fix for gpu-11: launch the node with all its interfaces, or lower the label fabricwire.io/expected-devices; an excluded card, or one whose port has never been up, does not count, so if it has them all, run fabricwire doctor on the node
Fix for gpu-10: run fabricwire doctor on the node
6 nodes: 1 not ready, 1 degraded, 2 ready, 2 without devices
`
	if got := printed(t, cluster(t), Options{}); got != want {
		t.Errorf("got:\n%s", got)
	}
	if got := printed(t, cluster(t), Options{All: true}); !strings.Contains(got, "fargate  NoDevices") {
		t.Errorf("with all nodes:\n%s", got)
	}
}

func TestWhatTheUserMayNotReadIsNotGuessed(t *testing.T) {
	client := cluster(t, node("silent", "1"))
	for _, kind := range []string{"resourceclaims", "daemonsets"} {
		client.PrependReactor("list", kind, func(action clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("no\x1b[2J"))
		})
	}
	got := strings.Join(strings.Fields(printed(t, client, Options{})), " ")
	for _, want := range []string{"gpu-2 Ready 4 4 4 ?", "its plugin pod was not checked", "Not checked: list ResourceClaims", `no\x1b[2J`} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
}

func TestSharedDeviceIsFreeUntilItsSharesAreTaken(t *testing.T) {
	for taken, want := range map[int]string{1: "shared has enough free devices", 2: "shared has 0 free of the 1 needed"} {
		published := slice("shared", "efa")
		published.Spec.Devices[0].Capacity = map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{"shares": {Value: resource.MustParse("2")}}
		client := cluster(t, node("shared", ""), published,
			decode[resourceapi.ResourceClaim](t, "{metadata: {name: others}, status: {allocation: {devices: {results: ["+
				strings.Repeat("{driver: fabricwire.io, pool: shared, device: pci-0, consumedCapacity: {shares: 1}},", taken)+"]}}}}"),
			decode[corev1.Pod](t, "{metadata: {name: p, namespace: ns}, status: {phase: Pending}, spec: {resourceClaims: [resourceClaimName: c]}}"),
			decode[resourceapi.ResourceClaim](t, "{metadata: {name: c, namespace: ns}, spec: {devices: {requests: [exactly: {deviceClassName: efa, count: 1}]}}}"))
		if got := printed(t, client, Options{Pod: types.NamespacedName{Namespace: "ns", Name: "p"}}); !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
}

func TestWhyAPodWaits(t *testing.T) {
	const (
		claimed = "resourceClaims: [{name: a, resourceClaimName: c}]"
		root    = ", constraints: [matchAttribute: resource.kubernetes.io/pcieRoot]"
	)
	efas := func(how string) string { return "requests: [{name: r, exactly: {deviceClassName: efa, " + how + "}}]" }
	const wholeOfFour = "allocationMode: All, selectors: [cel: {expression: 'device.attributes[device.driver].?countOnNode.orValue(0) == 4'}]"
	var picks string
	for i := range 4 {
		picks += fmt.Sprintf("{name: r%d, exactly: {deviceClassName: efa, count: 1, "+
			"selectors: [cel: {expression: 'device.attributes[device.driver].?index.orValue(-1) == %[1]d'}]}},", i)
	}
	for _, c := range []struct{ pod, claim, want string }{
		{claimed, "requests: [" + picks + "]", "claim c wants 4 devices of efa"},
		{claimed, "requests: [" + picks + "]", "gpu-10 has 1 free of the 4 needed"},
		{claimed, efas(wholeOfFour), "gpu-2 has 3 free of the 4 needed"},
		{claimed, efas(wholeOfFour), "gpu-10 has 2 devices of efa, and the claim is for a node with 4"},
		{claimed, efas("count: 4"), "gpu-2 has 3 free of the 4 needed: 4 published, 0 unhealthy, 1 allocated\n    held by ns/held"},
		{claimed, efas("count: 4"), "gpu-11 is closed by the taint fabricwire.io/not-ready (TooFewDevices)"},
		{claimed, efas("count: 4"), "each of cpu, fargate has no devices"},
		{claimed, efas("count: 1"), "plugin serves limits only"},
		{claimed, efas("count: 3"), "gpu-2 has enough free devices"},
		{claimed, efas("count: 4, adminAccess: true"), "gpu-2 has enough free devices"},
		{claimed, efas("allocationMode: All"), "gpu-10 has 1 free of the 2 needed: 2 published, 1 unhealthy"},
		{claimed, efas("count: 3") + root, "gpu-2 has at most 2 free devices with the same resource.kubernetes.io/pcieRoot, and 3 must match"},
		{claimed, efas("count: 2") + root, "gpu-2 has enough free devices"},
		{claimed, "requests: [exactly: {deviceClassName: efa, count: 2}, exactly: {deviceClassName: efa, count: 2}]", "gpu-2 has 3 free of the 4 needed"},
		{claimed, "requests: [firstAvailable: [{deviceClassName: efa, count: 4}, {deviceClassName: efa, count: 3}]]", "gpu-2 has enough free devices"},
		{claimed, "requests: [exactly: {deviceClassName: efa, count: 32}, exactly: {deviceClassName: gpu, count: 8}]", "asks for 40 devices, but a claim holds at most 32"},
		{claimed, "requests: [exactly: {deviceClassName: rdma, count: 1}]", "each of gpu-2, gpu-10 has no device of rdma"},
		{claimed, "requests: [exactly: {deviceClassName: gpu, count: 1}]", "it asks for no device of fabricwire.io"},
		{claimed + ", nodeSelector: {name: cpu}", efas("count: 1"), "does not match the pod's node selector"},
		{claimed + ", schedulingGates: [name: queue]", efas("count: 1"), "scheduling gate queue"},
		{"resourceClaims: [{name: a, resourceClaimName: held}]", "", "claim held is already allocated on node gpu-2"},
		{"resourceClaims: [{name: a, resourceClaimName: nope}]", "", "the ResourceClaim nope does not exist in namespace ns"},
		{"resourceClaims: [{name: a, resourceClaimTemplateName: nope}]", "", "the ResourceClaimTemplate nope does not exist"},
		{"containers: [resources: {requests: {" + legacy + ": 2}}]", "", "plugin has 1 free of the 2 needed"},
		{"containers: [resources: {requests: {" + legacy + ": 2}}]", "", "no DeviceClass has the extendedResourceName " + legacy},
	} {
		client := cluster(t,
			decode[corev1.Pod](t, "{metadata: {name: p, namespace: ns}, status: {phase: Pending}, spec: {"+c.pod+"}}"),
			decode[resourceapi.ResourceClaim](t, "{metadata: {name: c, namespace: ns}, spec: {devices: {"+c.claim+"}}}"))
		if got := printed(t, client, Options{Pod: types.NamespacedName{Namespace: "ns", Name: "p"}}); !strings.Contains(got, c.want) {
			t.Errorf("%s, %s: no %q in:\n%s", c.pod, c.claim, c.want, got)
		}
	}
}
