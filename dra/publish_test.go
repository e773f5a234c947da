package dra

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	registerapi "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/fabricwire/fabricwire/internal/agent"
	"github.com/fabricwire/fabricwire/internal/inventory"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

// The garbage collector deletes a slice whose owner has the UID of an earlier Node.
func TestSlicesBelongToANodeThatWasRegisteredAgain(t *testing.T) {
	r := newRig(t)
	api := r.api.ResourceV1().ResourceSlices()
	for _, uid := range []types.UID{"first", "second"} {
		_, err := r.api.CoreV1().Nodes().Update(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node", UID: uid}}, metav1.UpdateOptions{})
		testkit.Must(t, err)
		r.kubelet.record(t.Context(), &registerapi.RegistrationStatus{PluginRegistered: true})
		testkit.Eventually(t, "a slice that the "+string(uid)+" Node owns", func() bool {
			list, err := api.List(t.Context(), metav1.ListOptions{})
			testkit.Must(t, err)
			return slices.ContainsFunc(list.Items, func(slice resourceapi.ResourceSlice) bool {
				owned := slice.OwnerReferences[0].UID == uid
				if !owned {
					_ = api.Delete(t.Context(), slice.Name, metav1.DeleteOptions{})
				}
				return owned
			})
		})
	}
}

// Kubernetes 1.34 forgets a device's health after 30 s, whatever the report asks for.
func TestHealthIsReportedAgainBeforeAnyKubeletForgetsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reports := make(chan kubeletplugin.DeviceHealthReport)
		service := kubeletService{&Driver{ctx: t.Context(), agent: &agent.Agent{Inventory: &inventory.Inventory{}}}}
		go func() { _ = service.WatchHealthStatus(t.Context(), reports) }()
		<-reports
		start := time.Now()
		if <-reports; time.Since(start) > 15*time.Second {
			t.Errorf("the next report came after %s", time.Since(start))
		}
	})
}
