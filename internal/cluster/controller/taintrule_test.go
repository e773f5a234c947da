package controller

import (
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

func TestTaintRuleShowsInTheConditionAndClosesNoNode(t *testing.T) {
	withFleet(t, 2, retaintAfter, func(f *fleet) {
		wantReasons := func(want ...string) {
			f.Helper()
			f.wantTainted(2*retaintAfter, 0)
			for i, reason := range want {
				node, err := f.client.CoreV1().Nodes().Get(f.Context(), nodeName(i), metav1.GetOptions{})
				testkit.Must(f, err)
				if got := (readiness.Driver{}).NodeOf(node).Condition; got.Reason != reason {
					f.Errorf("%s has %v, want the reason %s", node.Name, got, reason)
				}
			}
		}
		rules := f.client.ResourceV1().DeviceTaintRules()
		rule := &resourceapi.DeviceTaintRule{ObjectMeta: metav1.ObjectMeta{Name: "repair"}, Spec: resourceapi.DeviceTaintRuleSpec{
			DeviceSelector: &resourceapi.DeviceTaintSelector{Pool: new(nodeName(0))},
			Taint:          resourceapi.DeviceTaint{Key: "repair", Effect: resourceapi.DeviceTaintEffectNoSchedule},
		}}
		_, err := rules.Create(f.Context(), rule, metav1.CreateOptions{})
		testkit.Must(f, err)
		wantReasons(readiness.DevicesTainted, readiness.DevicesReady)

		rule.Spec.DeviceSelector.Pool = nil
		_, err = rules.Update(f.Context(), rule, metav1.UpdateOptions{})
		testkit.Must(f, err)
		wantReasons(readiness.DevicesTainted, readiness.DevicesTainted)

		testkit.Must(f, rules.Delete(f.Context(), rule.Name, metav1.DeleteOptions{}))
		wantReasons(readiness.DevicesReady, readiness.DevicesReady)
	})
}
