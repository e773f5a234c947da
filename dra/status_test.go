package dra

import (
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

func withStatus(o *node.Config) { o.ClaimStatus = true }

func (r *rig) awaitStatus(name string, entries int) (claim *resourceapi.ResourceClaim) {
	r.t.Helper()
	testkit.Eventually(r.t, "the status of "+name, func() bool {
		var err error
		claim, err = r.api.ResourceV1().ResourceClaims("ml").Get(r.t.Context(), name, metav1.GetOptions{})
		return err == nil && len(claim.Status.Devices) == entries
	})
	return claim
}

func TestARestartedDriverWritesTheStatusItOwesAndKeepsOtherDrivers(t *testing.T) {
	r := newRig(t)
	claim := r.claim("a", "r="+card0)
	gpu := resourceapi.AllocatedDeviceStatus{Driver: "gpu.example.com", Pool: "node", Device: card0, Data: &runtime.RawExtension{Raw: []byte(`{"gpu":1}`)}}
	claim.Status.Devices = append(claim.Status.Devices, gpu)
	r.names(claim, "")
	r.restartWith(withStatus)

	got := r.awaitStatus("a", 2).Status.Devices
	const want = `{"ibName":"rdmap16s27","node":"/dev/infiniband/uverbs0","pciAddress":"0000:10:1b.0","type":"efa"}`
	if !equality.Semantic.DeepEqual(got[0], gpu) || string(got[1].Data.Raw) != want {
		t.Errorf("the status is %v", got)
	}
}

func TestAStatusIsWrittenWithoutARereadUnlessTheClaimHasChanged(t *testing.T) {
	r := newRig(t)
	r.halt()
	gpu := resourceapi.AllocatedDeviceStatus{Driver: "gpu.example.com", Pool: "node", Device: "gpu"}
	claims := resourceapi.SchemeGroupVersion.WithResource("resourceclaims")
	r.onClaimUpdate(func(action clienttesting.Action) (bool, runtime.Object, error) {
		claim := action.(clienttesting.UpdateAction).GetObject().(*resourceapi.ResourceClaim).DeepCopy()
		if claim.Name != "changed" || claim.ResourceVersion == "2" {
			return false, nil, nil
		}
		claim.ResourceVersion, claim.Status.Devices = "2", []resourceapi.AllocatedDeviceStatus{gpu}
		return true, nil, errors.Join(r.api.Tracker().Update(claims, claim, "ml"), apierrors.NewConflict(claims.GroupResource(), claim.Name, nil))
	})
	r.restartWith(withStatus)
	r.ask(r.claim("changed", "r="+card0))
	if got := r.awaitStatus("changed", 2).Status.Devices; got[0].Driver != gpu.Driver {
		t.Errorf("the status is %v", got)
	}

	r.ask(r.claim("same", "r="+card1))
	var verbs []string
	testkit.Eventually(t, "the write", func() bool {
		verbs = nil
		for _, action := range r.api.Actions() {
			get, isGet := action.(clienttesting.GetAction)
			update, isUpdate := action.(clienttesting.UpdateAction)
			if isGet && get.GetName() == "same" || isUpdate && update.GetObject().(metav1.Object).GetName() == "same" {
				verbs = append(verbs, action.GetVerb())
			}
		}
		return slices.Contains(verbs, "update")
	})
	if !slices.Equal(verbs, []string{"get", "update"}) {
		t.Errorf("a prepare and its status took the requests %v", verbs)
	}
}

func TestARefusedStatusWriteHoldsNoPodUpAndIsRetried(t *testing.T) {
	r := newRig(t)
	r.halt()
	var allowed atomic.Bool
	r.onClaimUpdate(func(clienttesting.Action) (bool, runtime.Object, error) {
		return !allowed.Load(), nil, apierrors.NewForbidden(resourceapi.Resource("resourceclaims"), "a", errors.New("no rule allows it"))
	})
	r.restartWith(withStatus)
	if got := r.inject(r.names(r.claim("a", "r="+card0), "")); got != "metadata:r uverbs0:192" {
		t.Errorf("the holder gets %q", got)
	}
	r.awaitEvent("ClaimStatusUnavailable", "no rule allows it; let the driver update resourceclaims/status")
	allowed.Store(true)
	r.awaitStatus("a", 1)
}

func TestAClusterThatDropsDeviceStatusIsNamedAndStillServed(t *testing.T) {
	r := newRig(t)
	r.halt()
	r.onClaimUpdate(func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, &resourceapi.ResourceClaim{}, nil
	})
	r.restartWith(withStatus)
	r.names(r.claim("a", "r="+card0), "")
	r.awaitEvent("ClaimStatusUnavailable", "DRAResourceClaimDeviceStatus")
	r.names(r.claim("b", "r="+card1), "")
}

func TestStatusHasAnEntryForEachShareAndChangesOnlyWithTheDevice(t *testing.T) {
	d := &statusWriter{env: &node.Env{Config: node.Config{DriverName: driverName}}}
	g := &grant.Grant{Holdings: []grant.Holding{{Device: card0, ShareID: "1"}, {Device: card0, ShareID: "2"}}}
	host := func(state string) device.Snapshot {
		return device.Snapshot{Devices: []device.Device{{Name: card0, Nodes: []device.Node{{}}, Ports: []device.Port{{State: state}}}}}
	}
	first := mergeStatus(nil, d.statusOf(g, host("ACTIVE")))
	if len(first) != 2 {
		t.Fatalf("two shares have the entries %v", first)
	}
	first[0].Conditions[0].LastTransitionTime = metav1.Unix(1, 0)
	if again := mergeStatus(first, d.statusOf(g, host("ACTIVE"))); !equality.Semantic.DeepEqual(again, first) {
		t.Errorf("with nothing changed, %v becomes %v", first, again)
	}
	down := mergeStatus(first, d.statusOf(g, host("DOWN")))
	if ready := down[0].Conditions[0]; ready.Status != metav1.ConditionFalse || ready.Reason != "PortDown" || equality.Semantic.DeepEqual(down, first) {
		t.Errorf("with the port down, %v becomes %v", first, down)
	}
}

// onClaimUpdate takes the fake's lock, since a stopped driver's informer may still be listing.
func (r *rig) onClaimUpdate(react clienttesting.ReactionFunc) {
	r.api.Lock()
	defer r.api.Unlock()
	r.api.PrependReactor("update", "resourceclaims", react)
}
