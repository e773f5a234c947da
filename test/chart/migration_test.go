package chart_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/yaml"
)

func TestValuesOnTheMigrationPagesChangeTheChart(t *testing.T) {
	for _, name := range []string{"migration", "device-plugin", "eks"} {
		valuesChangeTheChart(t, name)
	}
}

func valuesChangeTheChart(t *testing.T, name string) {
	page, err := os.ReadFile("../../docs/" + name + ".md")
	plain, renderErr := render(t, "")
	flags := regexp.MustCompile("`--set ([^`]+)`").FindAllStringSubmatch(string(page), -1)
	if err != nil || renderErr != nil || len(flags) == 0 {
		t.Fatal(err, renderErr, flags)
	}
	for _, flag := range flags {
		if out, err := render(t, "", "--set", flag[1]); err != nil || out == plain {
			t.Errorf("%s: %v: %.300s", flag[0], err, out)
		}
	}
}

func TestEveryNodeGetsOneAPI(t *testing.T) {
	const label, compute = "fabricwire.io/api", "eks.amazonaws.com/compute-type"
	for _, c := range []struct{ values, label, compute, want string }{
		{"", "device-plugin", "", "dra"},
		{"apiByNodeLabel: true", "", "", "dra"},
		{"apiByNodeLabel: true", "dra", "", "dra"},
		{"apiByNodeLabel: true", "device-plugin", "", "device-plugin"},
		{"apiByNodeLabel: true", "device-plugin", "auto", ""},
		{"apiByNodeLabel: true", "", "auto", ""},
		{"{apiByNodeLabel: true, api: device-plugin, node: {affinity: null}}", "dra", "auto", "dra"},
		{"{apiByNodeLabel: true, api: device-plugin, node: {affinity: null}}", "", "auto", "device-plugin"},
	} {
		out, err := render(t, c.values, "--show-only=templates/node-daemonset.yaml")
		if err != nil {
			t.Fatal(out)
		}
		node := &corev1.Node{}
		node.Labels = map[string]string{"kubernetes.io/os": "linux", label: c.label, compute: c.compute}
		got := ""
		for document := range strings.SplitSeq(strings.TrimPrefix(out, "---"), "\n---") {
			var set appsv1.DaemonSet
			if err := yaml.UnmarshalStrict([]byte(document), &set); err != nil {
				t.Fatal(err)
			}
			pod := &corev1.Pod{Spec: set.Spec.Template.Spec}
			runs, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
			for _, variable := range pod.Spec.Containers[0].Env {
				if runs && variable.Name == "FABRICWIRE_API" {
					got += variable.Value
				}
			}
		}
		if got != c.want {
			t.Errorf("%+v: the node gets %q", c, got)
		}
	}
}
