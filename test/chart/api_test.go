package chart_test

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"sigs.k8s.io/yaml"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

const noResourceNames = `deviceClasses: {efa: {extendedResourceName: ""}, rdma: {extendedResourceName: ""}}`

// objects renders one template, whose documents are all of type T.
func objects[T any](t *testing.T, values, template string) []T {
	t.Helper()
	out, err := render(t, values, "--show-only=templates/"+template)
	if err != nil {
		t.Fatalf("%s: %s", values, out)
	}
	var all []T
	for document := range strings.SplitSeq(strings.TrimPrefix(out, "---"), "\n---") {
		var object T
		testkit.Must(t, yaml.UnmarshalStrict([]byte(document), &object))
		all = append(all, object)
	}
	return all
}

func deviceClasses(t *testing.T, values string) map[string]*resourceapi.DeviceClass {
	t.Helper()
	byName := map[string]*resourceapi.DeviceClass{}
	for _, class := range objects[resourceapi.DeviceClass](t, values, "deviceclasses.yaml") {
		byName[class.Name] = &class
	}
	return byName
}

func TestOneDaemonSetServesEveryMode(t *testing.T) {
	for _, c := range []struct {
		values  string
		follows bool
	}{
		{"", false},
		{noResourceNames, false},
		{"api: dra", false},
		{"api: device-plugin", false},
		{"apiByNodeLabel: true", true},
		{"{api: dra, apiByNodeLabel: true}", true},
		{"{api: device-plugin, apiByNodeLabel: true}", true},
	} {
		sets := objects[appsv1.DaemonSet](t, c.values, "node-daemonset.yaml")
		if len(sets) != 1 {
			t.Fatalf("with %q there are %d DaemonSets", c.values, len(sets))
		}
		// The API server refuses an upgrade that changes it.
		selector := map[string]string{
			"app.kubernetes.io/name": "fabricwire", "app.kubernetes.io/instance": "fabricwire",
			"app.kubernetes.io/component": "node", "fabricwire.io/nodes": "default",
		}
		if got := sets[0].Spec.Selector.MatchLabels; !maps.Equal(got, selector) {
			t.Errorf("with %q the selector is %v", c.values, got)
		}
		pod := sets[0].Spec.Template.Spec
		follows := slices.Contains(pod.Containers[0].Args, "--api-by-node-label")
		// Even under api: dra, for the pods that got a limit before.
		mayRegister := slices.Contains(writableHostPaths(t, pod), "/var/lib/kubelet/device-plugins")
		if follows != c.follows || !mayRegister {
			t.Errorf("%+v: the plugin follows the label: %v; it may register: %v", c, follows, mayRegister)
		}
	}
}

func TestOnlyTheModeDRAServesLimitsThroughDRA(t *testing.T) {
	for values, want := range map[string]bool{
		"":                                 false,
		"apiByNodeLabel: true":             false,
		"api: device-plugin":               false,
		"api: dra":                         true,
		"{api: dra, apiByNodeLabel: true}": true,
	} {
		if got := deviceClasses(t, values)[api.EFAClass].Spec.ExtendedResourceName != nil; got != want {
			t.Errorf("with %q the class has an extendedResourceName: %v", values, got)
		}
	}
}

func TestStatusCanReadTheValuesBack(t *testing.T) {
	for values, want := range map[string]api.Install{
		"":              {Rule: api.ModeRule{Default: api.Both}, Shares: 1, Resources: api.Resources{api.EFA: "vpc.amazonaws.com/efa", api.RDMA: "rdma/hca"}},
		noResourceNames: {Rule: api.ModeRule{Default: api.Both}, Shares: 1, Resources: api.Resources{}},
		`{api: device-plugin, apiByNodeLabel: true, shares: 3,
			deviceClasses: {efa: {extendedResourceName: example.com/nic}, rdma: {enabled: false}, neuron: {enabled: true}}}`: {
			Rule: api.ModeRule{Default: api.DevicePlugin, ByLabel: true}, Shares: 3,
			Resources: api.Resources{api.EFA: "example.com/nic", api.Neuron: "aws.amazon.com/neuron"},
		},
	} {
		if got := api.InstallOf(deviceClasses(t, values)); !reflect.DeepEqual(got, want) {
			t.Errorf("with %q the classes tell %+v", values, got)
		}
		// The controller reads no DeviceClass.
		if got := readiness.PluginOf(&corev1.Pod{Spec: driverPod(t, values).Spec}).Rule; got != want.Rule {
			t.Errorf("with %q the plugin's pod tells %+v", values, got)
		}
	}
}
