package chart_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestTheSELinuxTypeCanBeChangedOrLeftOut(t *testing.T) {
	for values, want := range map[string]string{"": "spc_t", "seLinux: {type: super_t}": "super_t", `seLinux: {type: ""}`: ""} {
		options := driverPod(t, values).Spec.SecurityContext.SELinuxOptions
		if (options == nil) != (want == "") || options != nil && options.Type != want {
			t.Errorf("%q gave %v, want type %q", values, options, want)
		}
	}
}

func TestTheSCCAllowsWhatTheDriversPodUses(t *testing.T) {
	if out, err := render(t, ""); err != nil || strings.Contains(out, "openshift") {
		t.Errorf("the default values need OpenShift (%v)", err)
	}
	var scc struct {
		Users, Volumes      []string
		AllowedCapabilities []corev1.Capability
	}
	out, err := render(t, "openShift: {scc: true}", "--show-only=templates/node-scc.yaml")
	if err == nil {
		err = yaml.Unmarshal([]byte(out), &scc)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	pod := driverPod(t, "").Spec
	if want := []string{"system:serviceaccount:fabricwire:" + pod.ServiceAccountName}; !slices.Equal(scc.Users, want) {
		t.Errorf("its users are %v, want %v", scc.Users, want)
	}
	if added := pod.Containers[0].SecurityContext.Capabilities.Add; !slices.Equal(scc.AllowedCapabilities, added) {
		t.Errorf("it allows %v, and the pod adds %v", scc.AllowedCapabilities, added)
	}
	for _, volume := range pod.Volumes {
		source, err := json.Marshal(volume.VolumeSource)
		if err != nil || !slices.ContainsFunc(scc.Volumes, func(kind string) bool { return strings.HasPrefix(string(source), `{"`+kind+`":`) }) {
			t.Errorf("it does not allow the volume %s (%v)", source, err)
		}
	}
}
