package controller

import (
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

const efa = "vpc.amazonaws.com/efa"

// A step is what a node with two cards shows for a while.
type step struct {
	name string
	// open and forLimits count the slice's entries, and leftOut is their attribute.
	open, forLimits      int
	leftOut, allocatable int64
	lasts                time.Duration
}

// show changes the first node without a request, so that all requests are the controller's. It returns its condition.
func (f *fleet) show(s step) corev1.NodeCondition {
	published := slice(nodeName(0))
	published.Spec.Devices = make([]resourceapi.Device, s.open+s.forLimits)
	for i := range published.Spec.Devices {
		d := &published.Spec.Devices[i]
		d.Attributes = map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{api.LeftOutAttribute: {IntValue: &s.leftOut}}
		if i >= s.open {
			d.Taints = []resourceapi.DeviceTaint{{Key: api.OtherAPITaint, Effect: resourceapi.DeviceTaintEffectNoSchedule}}
		}
	}
	nodes := corev1.SchemeGroupVersion.WithResource("nodes")
	get := func() *corev1.Node {
		node, err := f.client.Tracker().Get(nodes, "", nodeName(0), metav1.GetOptions{})
		testkit.Must(f, err)
		return node.(*corev1.Node)
	}
	testkit.Must(f, f.client.Tracker().Update(slicesResource, published, ""))
	synctest.Wait()
	node := get()
	node.Labels = map[string]string{api.ExpectedLabel: "2"}
	node.Status.Capacity = corev1.ResourceList{efa: resource.MustParse("2")}
	node.Status.Allocatable = corev1.ResourceList{efa: *resource.NewQuantity(s.allocatable, resource.DecimalSI)}
	testkit.Must(f, f.client.Tracker().Update(nodes, node, ""))
	time.Sleep(s.lasts)
	synctest.Wait()
	return readiness.Driver{}.NodeOf(get()).Condition
}

func TestChangingSidesCausesNoWrites(t *testing.T) {
	// The kubelet reports every 10 s and a little, so it shows even the shortest restart for that long.
	const report = 10400 * time.Millisecond
	idle := step{"idle", 2, 0, 0, 2, time.Minute}
	withFleet(t, 1, retaintAfter, func(f *fleet) {
		f.show(idle)
		f.client.ClearActions()
		for _, s := range []step{
			{"claims", 2, 0, 0, 0, time.Hour},
			idle,
			{"limits", 0, 2, 0, 2, time.Hour},
			{"a restart under limits", 0, 2, 0, 0, report},
			idle,
			{"limits without taints", 0, 0, 0, 2, time.Hour},
			{"a restart without taints", 0, 0, 0, 0, report},
			{"limits without taints", 0, 0, 0, 2, time.Hour},
			idle,
			{"both kinds without taints", 1, 0, 1, 1, time.Hour},
			{"the claim has ended", 0, 0, 0, 1, api.ReturnDelay + report},
			{"its card is back", 0, 0, 0, 2, time.Hour},
			idle,
		} {
			condition := f.show(s)
			for _, action := range f.client.Actions() {
				if action.GetResource().Resource != "leases" {
					f.Fatalf("%s: %s %s; the condition is %v", s.name, action.GetVerb(), action.GetResource().Resource, condition)
				}
			}
		}
		if condition := f.show(step{"the plugin stays away", 0, 0, 0, 0, time.Minute}); condition.Status != corev1.ConditionFalse {
			f.Errorf("a node that offers nothing has the condition %v", condition)
		}
	})
}
