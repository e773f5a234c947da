package chart_test

import (
	"slices"
	"strings"
	"testing"
)

func TestTheControllerMayMakePodsOnlyForTheGateAndInOneNamespace(t *testing.T) {
	const role = "fabricwire-controller-verify"
	for values, namespace := range map[string]string{
		"": "",
		"controller: {verify: {namespace: ours}}":               "",
		"controller: {verify: {image: tools}}":                  "fabricwire-gate",
		"controller: {verify: {image: tools, namespace: ours}}": "ours",
	} {
		out, err := render(t, values)
		if err != nil {
			t.Fatal(out)
		}
		gates := namespace != ""
		for name, allowed := range rights(t, out) {
			if may := slices.Contains(allowed, "create pods") || slices.Contains(allowed, "create jobs"); may != (gates && name == role) {
				t.Errorf("with %q the role %s has %q", values, name, allowed)
			}
		}
		all := release(t, values)
		if got := all["Role "+role].Metadata.Namespace; got != namespace || slices.Contains(controllerArgs(t, values), "--verify-namespace="+namespace) != gates {
			t.Errorf("with %q the Role is in %q, and the controller is told %q", values, got, controllerArgs(t, values))
		}
		made := all["Namespace "+namespace].Metadata.Labels["pod-security.kubernetes.io/enforce"] == "restricted"
		if made != (namespace == "fabricwire-gate") {
			t.Errorf("with %q the chart makes a restricted namespace: %v", values, made)
		}
	}
}

func TestABadGateIsRefusedByName(t *testing.T) {
	for values, want := range map[string]string{
		"controller: {verify: {image: tools, namespace: fabricwire}}": "cannot be the release's",
		"controller: {enabled: false, verify: {image: tools}}":        "needs controller.enabled",
		"controller: {verify: {image: tools, minGbps: -1}}":           "/controller/verify/minGbps",
		"controller: {verify: {imagePullSecrets: [ours]}}":            "/controller/verify/imagePullSecrets/0",
	} {
		if out, err := render(t, values); err == nil || !strings.Contains(out, want) {
			t.Errorf("%s: want an error with %s, got %v: %.300s", values, want, err, out)
		}
	}
}
