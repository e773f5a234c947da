package status

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

// A scene is a cluster whose node, gpu, has four EFAs.
type scene struct {
	// cards has a letter for each entry of the slice: o is open to claims, and l is tainted for limits. "-" is no slice.
	cards                string
	leftOut, allocatable int64
	label                api.Mode
	// claimed counts the cards of the claim ns/job, and limit those of the pod ns/mpi. throughDRA ties the two.
	claimed, limit int
	throughDRA     bool
	// resource and shares are the chart's values, if they are not the defaults.
	resource string
	shares   int64
}

var (
	idle             = scene{cards: "oooo", allocatable: 4}
	underClaims      = scene{cards: "oooo", claimed: 1}
	afterClaims      = scene{cards: "oooo"}
	underLimits      = scene{cards: "llll", allocatable: 4, limit: 3}
	afterLimits      = scene{cards: "llll", allocatable: 4}
	underLimitsOn134 = scene{allocatable: 4, limit: 3}
	afterLimitsOn134 = scene{allocatable: 4}
	underBothOn134   = scene{cards: "o", leftOut: 3, allocatable: 2, claimed: 1, limit: 2}
)

func (s scene) client(t *testing.T, more ...runtime.Object) *fake.Clientset {
	name, shares := cmp.Or(s.resource, legacy), cmp.Or(s.shares, 1)
	gpu := node("gpu", "4")
	gpu.UID, gpu.Labels[api.ModeLabel] = "new", string(s.label)
	gpu.Status.Capacity = corev1.ResourceList{corev1.ResourceName(name): *resource.NewQuantity(4*shares, resource.DecimalSI)}
	gpu.Status.Allocatable = corev1.ResourceList{corev1.ResourceName(name): *resource.NewQuantity(s.allocatable*shares, resource.DecimalSI)}
	more = append(more, gpu, decode[resourceapi.DeviceClass](t, fmt.Sprintf(`{
		metadata: {name: efa.fabricwire.io, annotations: {fabricwire.io/api: both, fabricwire.io/api-by-node-label: "true",
			fabricwire.io/shares: "%d", fabricwire.io/resource-name: %s}},
		spec: {selectors: [cel: {expression: 'device.driver == "fabricwire.io" && device.attributes["fabricwire.io"].type == "efa"'}]}}`,
		shares, name)))
	if s.cards != "-" {
		published := slice("gpu", slices.Repeat([]string{"efa"}, len(s.cards))...)
		for i, letter := range s.cards {
			d := &published.Spec.Devices[i]
			d.Attributes[api.LeftOutAttribute] = resourceapi.DeviceAttribute{IntValue: &s.leftOut}
			if letter == 'l' {
				d.Taints = []resourceapi.DeviceTaint{{Key: api.OtherAPITaint, Effect: resourceapi.DeviceTaintEffectNoSchedule}}
			}
		}
		more = append(more, published)
	}
	var results string
	for i := range s.claimed {
		results += fmt.Sprintf("{driver: fabricwire.io, pool: gpu, device: pci-%d},", i)
	}
	holder := decode[corev1.Pod](t, fmt.Sprintf(
		"{metadata: {name: mpi, namespace: ns}, spec: {nodeName: gpu, containers: [resources: {requests: {%s: %d}}]}}", name, s.limit))
	if s.throughDRA {
		holder.Status.ExtendedResourceClaimStatus = &corev1.PodExtendedResourceClaimStatus{
			RequestMappings: []corev1.ContainerExtendedResourceRequest{{ResourceName: name}},
		}
	}
	return fake.NewSimpleClientset(append(more, holder,
		decode[resourceapi.ResourceClaim](t, "{metadata: {name: job, namespace: ns}, status: {allocation: {devices: {results: ["+results+"]}}}}"))...)
}

func describe(t *testing.T, client *fake.Clientset, given readiness.Driver, options Options) Cluster {
	t.Helper()
	given.Name = driver
	result, err := Describe(t.Context(), readiness.Sources{Client: client, Driver: given}, options)
	testkit.Must(t, err)
	return result
}

func (r Row) summary() string {
	return fmt.Sprint(r.State, " ", r.API, " ", r.Published, r.Healthy, " ", number(r.Allocated, "?"))
}

func forbid(client *fake.Clientset, kind string) *fake.Clientset {
	client.PrependReactor("list", kind, func(action clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("no"))
	})
	return client
}

func TestRowCountsBothKindsOnce(t *testing.T) {
	for _, c := range []struct {
		scene scene
		want  string
	}{
		{idle, "Ready both 4 4 0"},
		{underClaims, "Ready dra 4 4 1"},
		{afterClaims, "Ready dra 4 4 0"},
		{underLimits, "Ready device-plugin 4 4 3"},
		{underLimitsOn134, "Ready device-plugin 4 4 3"},
		{underBothOn134, "Ready both 4 4 3"},
		{scene{cards: "olll", allocatable: 2, claimed: 1, limit: 1, throughDRA: true}, "Ready both 4 4 1"},
		{scene{cards: "llll", allocatable: 4, claimed: 4, limit: 4}, "Ready device-plugin 4 4 4"},
		{scene{cards: "-", allocatable: 4, limit: 9, resource: "example.com/nic", shares: 3}, "Ready device-plugin 4 4 4"},
	} {
		if got := describe(t, c.scene.client(t), readiness.Driver{}, Options{}).Nodes[0].summary(); got != c.want {
			t.Errorf("%+v: got %s, want %s", c.scene, got, c.want)
		}
	}
}

func TestNamesAndSharesComeFromFlagsThenRecordsThenDefaults(t *testing.T) {
	custom := scene{cards: "-", allocatable: 4, resource: "example.com/nic", shares: 2}
	published := func(client *fake.Clientset, given readiness.Driver, options Options) int {
		return describe(t, client, given, options).Nodes[0].Published
	}
	if got := published(custom.client(t), readiness.Driver{Shares: 1}, Options{KeepShares: true}); got != 8 {
		t.Errorf("with --shares=1, %d are published", got)
	}
	if got := published(custom.client(t), readiness.Driver{Resources: []string{legacy}}, Options{KeepResources: true}); got != 0 {
		t.Errorf("with another name in --resource-names, %d are published", got)
	}

	unrecorded := custom.client(t)
	_, err := unrecorded.ResourceV1().DeviceClasses().Update(t.Context(), &resourceapi.DeviceClass{
		ObjectMeta: metav1.ObjectMeta{Name: api.EFAClass}, Spec: resourceapi.DeviceClassSpec{ExtendedResourceName: &custom.resource},
	}, metav1.UpdateOptions{})
	testkit.Must(t, err)
	if got := published(unrecorded, readiness.Driver{Shares: 2}, Options{KeepShares: true}); got != 4 {
		t.Errorf("without the chart's records, %d are published", got)
	}

	blind := describe(t, forbid(underLimitsOn134.client(t), "deviceclasses"), readiness.Driver{}, Options{})
	if blind.Nodes[0].Published != 4 || len(blind.NotChecked) != 1 || !strings.Contains(blind.NotChecked[0], "resource names and shares") {
		t.Errorf("a user who may not list DeviceClasses gets %+v", blind)
	}
}

func TestPodsAreReadOnlyWhereLimitsMayHold(t *testing.T) {
	var others []runtime.Object
	for i := range fewNodes {
		others = append(others, node(fmt.Sprint("cpu-", i), ""))
	}
	for _, c := range []struct {
		client *fake.Clientset
		want   []string
	}{
		{idle.client(t), nil},
		{underClaims.client(t), nil},
		{underLimits.client(t, others...), []string{"spec.nodeName=gpu"}},
		{underLimits.client(t), []string{"spec.nodeName!="}},
	} {
		describe(t, c.client, readiness.Driver{}, Options{})
		var got []string
		for _, action := range c.client.Actions() {
			if action.Matches("list", "pods") {
				place, _, _ := strings.Cut(action.(clienttesting.ListAction).GetListRestrictions().Fields.String(), ",")
				got = append(got, place)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("pods were listed with %q, want %q", got, c.want)
		}
	}
	if got := describe(t, forbid(underLimits.client(t), "pods"), readiness.Driver{}, Options{}).Nodes[0].Allocated; got != nil {
		t.Errorf("a user who may not list pods is told that %d cards are allocated", *got)
	}
}

var thePod = Options{Pod: types.NamespacedName{Namespace: "ns", Name: "p"}}

func limitPod(t *testing.T, count int) []runtime.Object {
	return []runtime.Object{decode[corev1.Pod](t, fmt.Sprintf(
		"{metadata: {name: p, namespace: ns}, status: {phase: Pending}, spec: {containers: [resources: {requests: {%s: %d}}]}}", legacy, count))}
}

func claimPod(t *testing.T, request string) []runtime.Object {
	return []runtime.Object{
		decode[corev1.Pod](t, "{metadata: {name: p, namespace: ns}, status: {phase: Pending}, spec: {resourceClaims: [resourceClaimName: c]}}"),
		decode[resourceapi.ResourceClaim](t,
			"{metadata: {name: c, namespace: ns}, spec: {devices: {requests: [exactly: {deviceClassName: efa.fabricwire.io, "+request+"}]}}}"),
	}
}

func wantPrinted(t *testing.T, client *fake.Clientset, wants ...string) {
	t.Helper()
	got := printed(t, client, thePod)
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
}

func TestWhyAPodWaitsForANodeToChangeSides(t *testing.T) {
	const (
		claims  = "gpu serves claims, and offers " + legacy + " again about 15 s after the last of them ends\n    held by ns/job\n"
		limits  = "gpu serves limits, and offers its cards to claims again about 15 s after the last such pod ends\n    held by ns/mpi\n"
		monitor = "allocationMode: All, adminAccess: true, tolerations: [{operator: Exists, key: "
	)
	for _, c := range []struct {
		scene scene
		pod   []runtime.Object
		want  string
	}{
		{underClaims, limitPod(t, 1), claims},
		{underBothOn134, limitPod(t, 1), claims},
		{scene{cards: "-", label: api.DevicePlugin, claimed: 1}, limitPod(t, 1), claims},
		{underClaims, limitPod(t, 5), "gpu has 0 free of the 5 needed"},
		{afterClaims, limitPod(t, 1), "gpu still serves claims, though none holds a card"},
		{scene{cards: "oooo", label: api.DRA}, limitPod(t, 1), "gpu serves claims only, as its label fabricwire.io/api says"},
		{underLimits, limitPod(t, 2), "gpu has 1 free of the 2 needed\n    held by ns/mpi"},
		{scene{cards: "llll", allocatable: 4, limit: 4, shares: 2}, limitPod(t, 4), "gpu has enough free devices"},
		{idle, limitPod(t, 4), "gpu has enough free devices"},

		{underLimits, claimPod(t, "count: 1"), limits},
		{underLimitsOn134, claimPod(t, "count: 1"), limits},
		{underBothOn134, claimPod(t, "allocationMode: All"), limits},
		{underLimits, claimPod(t, "count: 5"), "gpu has 0 free of the 5 needed: 4 published, 0 unhealthy, 0 allocated, 4 kept for limits"},
		{afterLimits, claimPod(t, "count: 1"), "gpu still serves limits, though no pod holds one"},
		{afterLimitsOn134, claimPod(t, "count: 1"), "gpu still serves limits, though no pod holds one"},
		{scene{cards: "-", allocatable: 4, label: api.DevicePlugin}, claimPod(t, "count: 1"), "gpu serves limits only, as its label"},
		{underLimits, claimPod(t, monitor+api.UnhealthyTaint+"}]"), limits},
		{underLimits, claimPod(t, monitor+api.OtherAPITaint+"}]"), "gpu has enough free devices"},
		{idle, claimPod(t, "count: 4"), "gpu has enough free devices"},
	} {
		wantPrinted(t, c.scene.client(t, c.pod...), c.want)
	}
	wantPrinted(t, forbid(underLimits.client(t, claimPod(t, "count: 1")...), "deviceclasses"), limits, "Not checked: list DeviceClasses")
	wantPrinted(t, forbid(underLimits.client(t, claimPod(t, "count: 1")...), "pods"), "gpu serves limits, and", "Not checked")
	wantPrinted(t, forbid(underClaims.client(t, limitPod(t, 1)...), "resourceclaims"), "gpu serves claims, and", "Not checked")
}

func TestAPluginThatIsAwayIsNoPause(t *testing.T) {
	const labels = "namespace: fw, labels: {app.kubernetes.io/name: fabricwire, app.kubernetes.io/component: node}"
	wantPrinted(t, afterClaims.client(t, append(limitPod(t, 1),
		decode[appsv1.DaemonSet](t, "{metadata: {name: plugin, "+labels+"}}"),
		decode[corev1.Pod](t, "{metadata: {name: plugin, "+labels+"}, spec: {nodeName: gpu}}"))...),
		"gpu offers no "+legacy+" while its plugin is not ready")
}

func TestRowNamesClaimsFromBeforeASwitch(t *testing.T) {
	const labels = "namespace: fw, labels: {app.kubernetes.io/name: fabricwire, app.kubernetes.io/component: node}"
	client := scene{cards: "-", label: api.DevicePlugin, claimed: 2}.client(t,
		decode[appsv1.DaemonSet](t, "{metadata: {name: plugin, "+labels+"}}"),
		decode[corev1.Pod](t, "{metadata: {name: plugin, "+labels+"}, spec: {nodeName: gpu}}"))
	row := describe(t, client, readiness.Driver{}, Options{}).Nodes[0]
	if *row.Allocated != 2 || !strings.Contains(row.Cause, "claims hold its cards") {
		t.Errorf("got %+v", row)
	}
}

func TestWhyAPodLostARace(t *testing.T) {
	for _, reason := range []string{"UnexpectedAdmissionError", "OutOf" + legacy} {
		pod := limitPod(t, 1)[0].(*corev1.Pod)
		pod.Spec.NodeName, pod.Status = "gpu", corev1.PodStatus{Phase: corev1.PodFailed, Reason: reason, Message: "no healthy devices"}
		wantPrinted(t, underClaims.client(t, pod), "is Failed on node gpu: the kubelet refused it at admission with "+reason+": no healthy devices",
			"create it anew", "gpu serves claims", "held by ns/job")
	}

	objects := claimPod(t, "count: 1")
	objects[0].(*corev1.Pod).Spec.NodeName = "gpu"
	event := decode[corev1.Event](t, "{metadata: {name: e, namespace: ns}, reason: FailedPrepareDynamicResources, message: pci-0 is held}")
	wantPrinted(t, underLimits.client(t, append(objects, event)...), "pci-0 is held", "gpu serves limits", "held by ns/mpi")
}

func TestSlicesOfAFormerNodeOfferNothing(t *testing.T) {
	former := slice("gpu", slices.Repeat([]string{"efa"}, 8)...)
	former.Name, former.Spec.Pool.Generation = "former", 7
	former.OwnerReferences = []metav1.OwnerReference{{Kind: "Node", UID: "old"}}
	wantPrinted(t, idle.client(t, append(claimPod(t, "count: 8"), former)...), "gpu has 4 free of the 8 needed")
}
