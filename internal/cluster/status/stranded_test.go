package status

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// wantIn ignores the padding of columns.
func wantIn(t *testing.T, got string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(strings.Join(strings.Fields(got), " "), want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
}

func TestHoldersWithoutAPluginAreFlagged(t *testing.T) {
	const labels = "labels: {app.kubernetes.io/name: fabricwire, app.kubernetes.io/component: node}"
	limited := node("limited", "")
	limited.Status.Capacity = corev1.ResourceList{legacy: resource.MustParse("0")}
	client := cluster(t, limited, node("claimed", "", corev1.Taint{Key: "repair", Effect: corev1.TaintEffectNoSchedule}), node("served", ""), slice("served", "efa"),
		decode[appsv1.DaemonSet](t, "{metadata: {name: node, namespace: fw, "+labels+"}}"),
		decode[corev1.Pod](t, "{metadata: {name: node, namespace: fw, "+labels+"}, spec: {nodeName: served}}"),
		decode[corev1.Pod](t, "{metadata: {name: mpi, namespace: ns}, spec: {nodeName: limited, containers: [resources: {requests: {"+legacy+": 2}}]}}"),
		decode[resourceapi.ResourceClaim](t, `{metadata: {name: job, namespace: ns}, status: {allocation: {devices: {results: [
			{driver: fabricwire.io, pool: claimed, device: pci-0}, {driver: fabricwire.io, pool: served, device: pci-0}]}}}}`))
	wantIn(t, printed(t, client, Options{}),
		"claimed NotReady - 0 0 1 its devices are held by ns/job, but no plugin pod is on the node: DaemonSet fw/node does not tolerate the taint repair",
		"limited NotReady", "its devices are held by ns/mpi, but no plugin pod",
		// The kubelet has not removed this node's slice yet.
		"gpu-2 NotReady 4 4 4 1 its devices are held by ns/held, but no plugin pod",
		"served Ready",
		// Another vendor's device plugin may serve this one.
		"plugin Ready")
}
