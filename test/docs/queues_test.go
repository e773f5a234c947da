package docs_test

import (
	"fmt"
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
