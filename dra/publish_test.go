package dra

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	registerapi "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

// The garbage collector deletes a slice whose owner has the UID of an earlier Node.
func TestSlicesBelongToANodeThatWasRegisteredAgain(t *testing.T) {
	r := newRig(t)
	client := r.api.ResourceV1().ResourceSlices()
	for _, uid := range []types.UID{"first", "second"} {
		_, err := r.api.CoreV1().Nodes().Update(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node", UID: uid}}, metav1.UpdateOptions{})
		testkit.Must(t, err)
		r.own.kubelet.record(t.Context(), &registerapi.RegistrationStatus{PluginRegistered: true})
		testkit.Eventually(t, "a slice that the "+string(uid)+" Node owns", func() bool {
			list, err := client.List(t.Context(), metav1.ListOptions{})
			testkit.Must(t, err)
			return slices.ContainsFunc(list.Items, func(slice resourceapi.ResourceSlice) bool {
				owned := slice.OwnerReferences[0].UID == uid
				if !owned {
					_ = client.Delete(t.Context(), slice.Name, metav1.DeleteOptions{})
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
		service := kubeletService{claims: &claims{env: &node.Env{State: func() *node.State { return &node.State{} }}}, stopping: t.Context()}
		go func() { _ = service.WatchHealthStatus(t.Context(), reports) }()
		<-reports
		start := time.Now()
		if <-reports; time.Since(start) > 15*time.Second {
			t.Errorf("the next report came after %s", time.Since(start))
		}
	})
}

// onSliceWrite lets a test see, change or hold up each slice that is created, dry runs too.
func (r *rig) onSliceWrite(see func(slice *resourceapi.ResourceSlice, dryRun bool)) {
	r.api.Lock()
	defer r.api.Unlock()
	r.api.PrependReactor("create", "resourceslices", func(action clienttesting.Action) (bool, runtime.Object, error) {
		create := action.(clienttesting.CreateActionImpl)
		slice, dryRun := create.Object.(*resourceapi.ResourceSlice), len(create.CreateOptions.DryRun) > 0
		see(slice, dryRun)
		return dryRun, slice, nil
	})
}

func TestAClusterWithoutTaintsIsNeverShownAWithheldCard(t *testing.T) {
	r := newRig(t)
	testkit.Must(t, r.env.Ledger.With(t.Context(), func(l *grant.Ledger) error { return l.AdmitLimit(limitOnCard0, time.Now()) }))
	r.halt()
	stored := make(chan int, 8)
	r.onSliceWrite(func(slice *resourceapi.ResourceSlice, dryRun bool) {
		for i := range slice.Spec.Devices {
			slice.Spec.Devices[i].Taints = nil
		}
		if !dryRun {
			stored <- len(slice.Spec.Devices)
		}
	})
	r.boot("second")
	r.own.kubelet.record(t.Context(), &registerapi.RegistrationStatus{PluginRegistered: true})
	if n := <-stored; n != 0 {
		t.Errorf("the first slice offers %d cards while a limit holds their class", n)
	}
}

func TestARegistrationCountsEvenIfThePublisherIsBusyThen(t *testing.T) {
	r := newRig(t)
	r.halt()
	var uid atomic.Pointer[types.UID]
	uid.Store(new(types.UID("first")))
	var lookups atomic.Int32
	var started atomic.Bool
	register := func() { r.own.kubelet.record(t.Context(), &registerapi.RegistrationStatus{PluginRegistered: true}) }
	booted := make(chan struct{})
	r.api.Lock()
	r.api.PrependReactor("get", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) {
		object := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node", UID: *uid.Load()}}
		// The first question is for the runtime's version, and the start waits for it.
		if !started.Swap(true) {
			return true, object, nil
		}
		// While the publisher reads its owner, the Node is made again, the kubelet registers, and something else wakes it too.
		<-booted
		if n := lookups.Add(1); n <= 8 {
			uid.Store(new(types.UID(fmt.Sprint("node-", n))))
			register()
			r.own.publisher.lacking.Fire()
		}
		return true, object, nil
	})
	r.api.Unlock()
	r.boot("second")
	close(booted)
	testkit.Eventually(t, "the publisher to read the last owner", func() bool { return lookups.Load() > 8 })
}

func TestANodeThatIsLabelledForLimitsShowsItsCardsUntilItsLastClaimEnds(t *testing.T) {
	r := newRig(t)
	held := r.claim("held", "a="+card0)
	r.names(held, "")
	r.halt()
	labelled := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node", Labels: map[string]string{api.ModeLabel: string(api.DevicePlugin)}}}
	_, err := r.api.CoreV1().Nodes().Update(t.Context(), labelled, metav1.UpdateOptions{})
	testkit.Must(t, err)
	r.onSliceWrite(func(*resourceapi.ResourceSlice, bool) {})
	r.restartWith(func(c *node.Config) { c.ModeByLabel = true })
	r.own.kubelet.record(t.Context(), &registerapi.RegistrationStatus{PluginRegistered: true})
	tainted := func() (count int) {
		list, err := r.api.ResourceV1().ResourceSlices().List(t.Context(), metav1.ListOptions{})
		testkit.Must(t, err)
		for _, slice := range list.Items {
			count += len(slices.DeleteFunc(slice.Spec.Devices, func(d resourceapi.Device) bool { return len(d.Taints) != 1 || d.Taints[0].Key != api.OtherAPITaint }))
		}
		return count
	}
	testkit.Eventually(t, "4 healthy cards that take no claim", func() bool { return tainted() == 4 })
	r.unprepare(held)
	testkit.Eventually(t, "the slice to go", func() bool { return tainted() == 0 })
}
