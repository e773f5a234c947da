package docs_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// testQuotaRecipe asks for EFAs in every way that the chart offers, under the manual's quota.
func testQuotaRecipe(t *testing.T, l *lab.Lab, page string) {
	ns := l.Namespace(t)
	l.Apply(t, ns, blocks(page, "yaml")[0])
	claim := func(name, class string, count int64) *resourcev1.ResourceClaim {
		return lab.Claim(ns, name, lab.Request("efa", class, count))
	}
	// The admission plugin reads quotas from a cache, once the controller has counted.
	l.WaitForLine(t, func() string {
		_, err := l.Client.CoreV1().Pods(ns).Create(t.Context(), lab.LimitPod(ns, "large", 33), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return fmt.Sprint(err)
	}, "exceeded quota")

	whole := claim("whole", lab.EFAClass, 1)
	whole.Spec.Devices.Requests = nil
	for i := range 32 {
		request := lab.Request(fmt.Sprint("efa-", i), lab.EFAClass, 1, fmt.Sprint("device.attributes[device.driver].index == ", i))
		whole.Spec.Devices.Requests = append(whole.Spec.Devices.Requests, request)
	}
	testkit.Must(t, l.TryCreate(t, whole), l.TryCreate(t, lab.LimitPod(ns, "whole", 32)))
	for way, err := range map[string]error{
		"a limit":     l.TryCreate(t, lab.LimitPod(ns, "more", 1)),
		"our class":   l.TryCreate(t, claim("more", lab.EFAClass, 1)),
		"AWS's class": l.TryCreate(t, claim("aws", api.AWSClass, 1)),
	} {
		if !strings.Contains(fmt.Sprint(err), "exceeded quota") {
			t.Errorf("the answer to one more EFA through %s is %v", way, err)
		}
	}
}

// testSlowClaimWarning holds the chart's policy and lint to the same verdicts.
func testSlowClaimWarning(t *testing.T, l *lab.Lab) {
	run := func(manifest, command string) string {
		out, err := l.Try(t, manifest, "sh", "-c", `PATH="$1:$PATH"; `+command+" 2>&1", "sh", filepath.Dir(l.Kit.Fabricwire))
		return fmt.Sprint(out, err)
	}
	apply := func(manifest string) string { return run(manifest, "kubectl apply --dry-run=server --filename=-") }
	claim := func(requests string) string {
		return "apiVersion: resource.k8s.io/v1\nkind: ResourceClaim\nmetadata: {name: c}\nspec: {devices: {requests: [" + requests + "]}}\n"
	}
	template := func(requests string) string {
		return strings.NewReplacer("ResourceClaim", "ResourceClaimTemplate", "spec: {", "spec: {spec: {", "]}}\n", "]}}}\n").Replace(claim(requests))
	}
	const (
		warning = "can stall it"
		efa     = "deviceClassName: efa.fabricwire.io"
		nine    = "{name: a, exactly: {" + efa + ", count: 9}}"
	)
	var alike []string
	for i := range 9 {
		alike = append(alike, fmt.Sprintf(`{name: r%d, exactly: {%s, selectors: [{cel: {expression: "device.driver != ''"}}]}}`, i, efa))
	}
	l.WaitForLine(t, func() string { return apply(claim(nine)) }, "Warning", "choose 9 devices", warning)
	for manifest, slow := range map[string]bool{
		template(nine):                   true,
		claim(strings.Join(alike, ", ")): true,
		claim("{name: a, exactly: {deviceClassName: efa.networking.k8s.aws, count: 32}}"):                                                 true,
		claim("{name: a, exactly: {" + efa + "}}, {name: b, firstAvailable: [{name: x, " + efa + ", count: 8}, {name: z, " + efa + "}]}"): true,
		claim("{name: a, exactly: {" + efa + ", count: 8}}, {name: b, exactly: {deviceClassName: gpu.nvidia.com, count: 8}}"):             false,
		claim("{name: a, exactly: {" + efa + ", allocationMode: All}}"):                                                                   false,
		claim(""): false,
		l.Command(t, l.Kit.Fabricwire, "template", "--simulate=trn2.48xlarge", "--neuron=12"): false,
		l.Command(t, l.Kit.Fabricwire, "template", "--simulate=p5.48xlarge", "--gpus=8"):      false,
		l.Command(t, l.Kit.Fabricwire, "template", "--simulate=p5.48xlarge", "--nics=32"):     false,
	} {
		applied, linted := apply(manifest), run(manifest, "fabricwire lint -")
		if !strings.Contains(applied, "created") || strings.Contains(applied, "Warning") != slow || strings.Contains(linted, warning) != slow {
			t.Errorf("kubectl said %s\nlint said %s\nof\n%s", applied, linted, manifest)
		}
	}
}
