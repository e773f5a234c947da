package chart_test

import (
	"strings"
	"testing"
)

func TestChartNamesNoImageButTheUsers(t *testing.T) {
	out, err := tool(t, "helm", "helm", "template", deploy+"helm/fabricwire", "--kube-version=v1.34.0").CombinedOutput()
	if err == nil || !strings.Contains(string(out), "image.repository is not set") || !strings.Contains(string(out), "make push") {
		t.Errorf("without a repository: %v\n%s", err, out)
	}
	for _, repository := range []string{"lab.invalid/fabricwire:1", "lab.invalid:5000/fabricwire@sha256:0"} {
		if out, err := render(t, "", "--set=image.repository="+repository); err == nil || !strings.Contains(out, "ends in a tag or digest") {
			t.Errorf("with %s: %v\n%s", repository, err, out)
		}
	}
	if got := driverPod(t, "image: {repository: 'lab.invalid:5000/fabricwire', tag: mine}").Spec.Containers[0].Image; got != "lab.invalid:5000/fabricwire:mine" {
		t.Errorf("the image is %s", got)
	}
}
