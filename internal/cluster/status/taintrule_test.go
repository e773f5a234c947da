package status

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	resourcebeta "k8s.io/api/resource/v1beta2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"
)

const repair = "taint: {key: repair, effect: NoSchedule}"

func ruleWith(spec string) string { return "{metadata: {name: r}, spec: {" + spec + "}}" }

func TestTaintRulesCount(t *testing.T) {
	const untouched = "gpu-2 Ready 4 4 4"
	for spec, want := range map[string]string{
		repair + ", deviceSelector: {pool: gpu-2, device: pci-1}":    "gpu-2 NotReady 4 4 3 1 tainted by DeviceTaintRule r: pci-1",
		repair + ", deviceSelector: {driver: fabricwire.io}":         "gpu-10 NotReady - 2 0 0 port-down: pci-1; tainted by DeviceTaintRule r: pci-0",
		"taint: {key: a, effect: NoExecute}, deviceSelector: {}":     "gpu-2 NotReady 4 4 0",
		"taint: {key: a, effect: None}, deviceSelector: {}":          untouched,
		repair + ", deviceSelector: {driver: gpu.example}":           untouched,
		repair + ", deviceSelector: {pool: gpu-10}":                  untouched,
		repair + ", deviceSelector: {pool: gpu-2, device: pci-4000}": untouched,
		repair: untouched,
	} {
		wantIn(t, printed(t, cluster(t, decode[resourceapi.DeviceTaintRule](t, ruleWith(spec))), Options{}), want)

		beta := cluster(t, decode[resourcebeta.DeviceTaintRule](t, ruleWith(spec)))
		beta.PrependReactor("list", "devicetaintrules", func(action clienttesting.Action) (bool, runtime.Object, error) {
			return action.GetResource().Version == "v1", nil, apierrors.NewNotFound(action.GetResource().GroupResource(), "")
		})
		wantIn(t, printed(t, beta, Options{}), want)
	}
}

func TestPodIsToldOfARuleThatItDoesNotTolerate(t *testing.T) {
	for tolerations, want := range map[string]string{
		"[]":                                "gpu-2 has 0 free of the 1 needed: 4 published, 0 unhealthy, 0 allocated, 4 tainted by DeviceTaintRule r",
		"[{key: repair, operator: Exists}]": "gpu-2 has enough free devices",
	} {
		client := cluster(t, decode[resourceapi.DeviceTaintRule](t, ruleWith(repair+", deviceSelector: {}")),
			decode[corev1.Pod](t, "{metadata: {name: p, namespace: ns}, status: {phase: Pending}, spec: {nodeSelector: {name: gpu-2}, resourceClaims: [resourceClaimName: c]}}"),
			decode[resourceapi.ResourceClaim](t, "{metadata: {name: c, namespace: ns}, spec: {devices: {requests: [exactly: {deviceClassName: efa, count: 1, tolerations: "+tolerations+"}]}}}"))
		wantIn(t, printed(t, client, Options{Pod: types.NamespacedName{Namespace: "ns", Name: "p"}}), want)
	}
}
