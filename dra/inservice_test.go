package dra

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/cordon"
	"github.com/fabricwire/fabricwire/internal/api/selection"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/node/pools"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

const card2, card3 = "pci-0000-90-1b-0", "pci-0000-a0-1b-0"

func (r *rig) cordon(cards ...string) {
	object := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node", Annotations: map[string]string{}}}
	for _, card := range cards {
		object.Annotations[cordon.DevicePrefix+card] = "bad cable"
	}
	_, err := r.api.CoreV1().Nodes().Update(r.t.Context(), object, metav1.UpdateOptions{})
	testkit.Must(r.t, err)
}

func claimForAll(r *rig, name, class string, pairs ...string) *resourceapi.ResourceClaim {
	claim := r.claim(name, pairs...)
	claim.Spec.Devices.Requests = []resourceapi.DeviceRequest{
		{Name: "a", Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: class, AllocationMode: resourceapi.DeviceAllocationModeAll}},
	}
	return claim
}

func (r *rig) refuses(claim *resourceapi.ResourceClaim, want string) {
	r.t.Helper()
	if got := r.ask(claim)[0].GetError(); !strings.Contains(got, want) {
		r.t.Errorf("claim %s: got %q, want %q", claim.Name, got, want)
	}
}

func TestACordonedCardKeepsItsClaimAndTakesNoOther(t *testing.T) {
	r := newRig(t)
	old := r.claim("old", "a="+card0)
	before := r.inject(r.names(old, ""))
	r.halt()
	r.cordon(card0, card1)
	r.boot("second")
	r.refuses(r.claim("new", "a="+card1), "it is cordoned: bad cable")
	r.refuses(claimForAll(r, "all", api.EFAClass, "a="+card2, "a="+card3), card1+" (it is cordoned: bad cable)")
	if after := r.inject(r.names(old, "")); after != before {
		t.Errorf("the holder had %q, and now gets %q", before, after)
	}
	monitor, repair := r.claim("monitor", "a="+card1), r.claim("repair", "a="+card1)
	monitor.Status.Allocation.Devices.Results[0].AdminAccess = new(true)
	repair.Status.Allocation.Devices.Results[0].Tolerations = []resourceapi.DeviceToleration{
		{Key: api.CordonTaint, Operator: resourceapi.DeviceTolerationOpExists},
	}
	r.names(monitor, "")
	r.names(repair, "")

	devices := r.env.State().Devices
	tainted, plain := buildSlices(devices, sliceForm{taints: true})[0].Devices, buildSlices(devices, sliceForm{})[0].Devices
	if len(tainted) != 4 || tainted[3].Name != card1 || !slices.Equal(tainted[3].Taints, []resourceapi.DeviceTaint{cordonTaint}) {
		t.Errorf("with taints the slice has %v", tainted)
	}
	if len(plain) != 2 || api.PublishedOf(plain[0]).LeftOut != 0 {
		t.Errorf("without taints the slice has %v", plain)
	}
}

func TestAnExcludedCardKeepsItsClaimAndIsNotWaitedFor(t *testing.T) {
	r := newRig(t)
	old := r.claim("old", "a="+card0)
	names := r.names(old, "")
	before := r.inject(names)
	r.restartWith(func(c *node.Config) { testkit.Must(t, c.Plan.Cards.Exclude.Set("numaNode=0")) })
	if after := r.inject(names); after != before || !slices.Equal(r.names(old, ""), names) {
		t.Errorf("the holder had %q, and now gets %q", before, after)
	}
	r.refuses(r.claim("new", "a="+card1), "is excluded on this node")
	r.names(claimForAll(r, "all", api.EFAClass, "a="+card2, "a="+card3), "")
}

func TestEachPoolIsCountedAndSharedOnItsOwn(t *testing.T) {
	r := newRig(t)
	r.restartWith(func(c *node.Config) {
		include, err := selection.Parse("numaNode=1")
		testkit.Must(t, err)
		far := pools.Pool{Pool: api.Pool{Name: "far", Shares: 3}, Choice: pools.Choice{Cards: selection.Filter{Include: include}}}
		c.Plan.Pools = slices.Insert(c.Plan.Pools, 0, far)
	})
	r.refuses(claimForAll(r, "short", "far.fabricwire.io", "a="+card2), "got 1 of 2, without "+card3)
	r.names(claimForAll(r, "all", api.EFAClass, "a="+card0, "a="+card1), "")
	share := r.claim("share", "a="+card2)
	share.Status.Allocation.Devices.Results[0].ShareID = new(share.UID)
	r.names(share, "")
	want := []string{card0 + " efa 0/2 ×0", card1 + " efa 1/2 ×0", card3 + " far 1/2 ×3", card2 + " far 0/2 ×3"}
	testkit.Eventually(t, fmt.Sprintf("the idle card before the shared one, as in %q", want), func() bool {
		var got []string
		for _, entry := range buildSlices(r.env.State().Devices, sliceForm{shares: true})[0].Devices {
			got = append(got, fmt.Sprintf("%s %s %d/%d ×%d", entry.Name, api.PoolOf(entry),
				*entry.Attributes[api.IndexAttribute].IntValue, *entry.Attributes[api.CountAttribute].IntValue, api.PublishedOf(entry).Shares))
		}
		return slices.Equal(got, want)
	})
}
