package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"
	"k8s.io/client-go/kubernetes/fake"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
)

// These tests are of timing, on a simulated clock. Package test/readiness runs
// the controller against real API servers.

const retaintAfter = 5 * time.Minute

type fleet struct {
	*testing.T
	client *fake.Clientset
	size   int
	access Access
	// restart replaces the controller with another.
	restart func()
	// forbidden is a request that the server refuses, as "verb resource".
	forbidden atomic.Value
	// away fails every request. unwatched makes the server have devices that the watch has not shown.
	away, unwatched atomic.Bool
}

func nodeName(i int) string { return fmt.Sprint("node-", i) }

func newNode(name string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.NodeSpec{Taints: []corev1.Taint{{Key: api.GateTaint, Effect: corev1.TaintEffectNoSchedule}}},
	}
}

func slice(node string) *resourceapi.ResourceSlice {
	return &resourceapi.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: node}, Spec: resourceapi.ResourceSliceSpec{
		NodeName: &node, Pool: resourceapi.ResourcePool{ResourceSliceCount: 1}, Devices: []resourceapi.Device{{Name: "efa"}},
	}}
}

// withFleet runs a test on nodes that have a device each, and that the controller has opened.
func withFleet(t *testing.T, size int, after time.Duration, test func(*fleet)) {
	withClosedFleet(t, size, after, 0, func(f *fleet) {
		f.wantTainted(time.Second, 0)
		test(f)
	})
}

// withClosedFleet starts the test together with the controller. Each write to a Node takes writeTime.
func withClosedFleet(t *testing.T, size int, after, writeTime time.Duration, test func(*fleet)) {
	withOptions(t, size, Options{RetaintAfter: after}, writeTime, test)
}

func withOptions(t *testing.T, size int, options Options, writeTime time.Duration, test func(*fleet)) {
	options.Namespace, options.Grace, options.RetaintMax = "ns", 10*time.Second, intstr.FromString("10%")
	// The fake server cannot stream a list.
	featuretesting.SetFeatureDuringTest(t, features.WatchListClient, false)
	// One default handler sleeps by a time that it took from the real clock.
	handlers := utilruntime.ErrorHandlers
	utilruntime.ErrorHandlers = nil
	defer func() { utilruntime.ErrorHandlers = handlers }()
	synctest.Test(t, func(t *testing.T) {
		var objects []runtime.Object
		for i := range size {
			objects = append(objects, slice(nodeName(i)), newNode(nodeName(i)))
		}
		f := &fleet{T: t, client: fake.NewSimpleClientset(objects...), size: size}
		f.client.PrependReactor("*", "*", f.react)
		sources := readiness.Sources{Client: slowClient{f.client, writeTime}, Driver: readiness.Driver{Resources: []string{efa}}}
		stop := func() {}
		f.restart = func() {
			stop()
			ctx, cancel := context.WithCancel(klog.NewContext(t.Context(), klog.Logger{}))
			var running sync.WaitGroup
			running.Go(func() { _ = Run(ctx, sources, options, &f.access) })
			stop = func() { cancel(); running.Wait() }
		}
		defer time.Sleep(time.Hour) // for the back-off of Events
		defer func() { stop() }()
		f.restart()
		test(f)
	})
}

// slowClient waits outside the fake server, which holds a lock while it reacts.
type slowClient struct {
	*fake.Clientset
	delay time.Duration
}

type slowCore struct {
	corev1client.CoreV1Interface
	delay time.Duration
}

type slowNodes struct {
	corev1client.NodeInterface
	delay time.Duration
}

func (s slowClient) CoreV1() corev1client.CoreV1Interface {
	return slowCore{s.Clientset.CoreV1(), s.delay}
}

func (s slowCore) Nodes() corev1client.NodeInterface {
	return slowNodes{s.CoreV1Interface.Nodes(), s.delay}
}

func (s slowNodes) Patch(ctx context.Context, name string, kind types.PatchType, data []byte, options metav1.PatchOptions, sub ...string) (*corev1.Node, error) {
	time.Sleep(s.delay)
	return s.NodeInterface.Patch(ctx, name, kind, data, options, sub...)
}

func (f *fleet) react(action clienttesting.Action) (bool, runtime.Object, error) {
	if f.forbidden.Load() == action.GetVerb()+" "+action.GetResource().Resource {
		return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("no such right"))
	}
	if f.away.Load() {
		return true, nil, errors.New("connection refused")
	}
	if list, ok := action.(clienttesting.ListAction); ok {
		if node, one := list.GetListRestrictions().Fields.RequiresExactMatch("spec.nodeName"); one {
			var found resourceapi.ResourceSliceList
			if f.unwatched.Load() {
				found.Items = append(found.Items, *slice(node))
			}
			return true, &found, nil
		}
	}
	return false, nil, nil
}

var slicesResource = resourceapi.SchemeGroupVersion.WithResource("resourceslices")

func (f *fleet) lose(nodes ...string) {
	for _, node := range nodes {
		if err := f.client.Tracker().Delete(slicesResource, "", node); err != nil {
			f.Fatal(err)
		}
	}
}

func (f *fleet) restore(nodes ...string) {
	for _, node := range nodes {
		if err := f.client.Tracker().Add(slice(node)); err != nil {
			f.Fatal(err)
		}
	}
}

func (f *fleet) all() (nodes []string) {
	for i := range f.size {
		nodes = append(nodes, nodeName(i))
	}
	return nodes
}

// wantTainted lets time pass, and returns the tainted nodes.
func (f *fleet) wantTainted(after time.Duration, count int) []string {
	f.Helper()
	time.Sleep(after)
	synctest.Wait()
	tainted := slices.DeleteFunc(f.all(), f.isOpen)
	if len(tainted) != count {
		f.Fatalf("%v are tainted, want %d", tainted, count)
	}
	return tainted
}

func (f *fleet) isOpen(name string) bool {
	node, err := f.client.Tracker().Get(corev1.SchemeGroupVersion.WithResource("nodes"), "", name)
	return err == nil && len(node.(*corev1.Node).Spec.Taints) == 0
}

func TestNewlyReadyNodeOvertakesTheBacklog(t *testing.T) {
	const writeTime, rounds = time.Second, 6
	withClosedFleet(t, rounds*workers, 0, writeTime, func(f *fleet) {
		time.Sleep(writeTime / 2)
		// One of them already waits in the queue when it becomes ready, and one gets there ready.
		f.restore("late")
		for _, name := range []string{"early", "late"} {
			if err := f.client.Tracker().Add(newNode(name)); err != nil {
				f.Fatal(err)
			}
			synctest.Wait()
		}
		f.restore("early")
		// The writes in flight end, and then each node takes two.
		time.Sleep(4 * writeTime)
		if !f.isOpen("early") || !f.isOpen("late") {
			f.Error("a new node waits behind the backlog")
		}
		f.wantTainted(time.Minute, 0)
	})
}

func TestRestartsCauseNoWrites(t *testing.T) {
	withFleet(t, 3, retaintAfter, func(f *fleet) {
		f.client.ClearActions()
		for range 100 {
			f.lose(f.all()...)
			time.Sleep(9 * time.Second)
			f.restore(f.all()...)
			f.wantTainted(time.Second, 0)
		}
		for _, action := range f.client.Actions() {
			if action.GetResource().Resource != "leases" {
				f.Fatalf("%s %s", action.GetVerb(), action.GetResource().Resource)
			}
		}
	})
}

func TestNewNodeGetsAWarningOnlyIfItStaysClosed(t *testing.T) {
	withFleet(t, 0, 0, func(f *fleet) {
		warned := func(after time.Duration) (nodes []string) {
			time.Sleep(after)
			events, _ := f.client.CoreV1().Events("default").List(f.Context(), metav1.ListOptions{})
			for _, event := range events.Items {
				if event.Type == corev1.EventTypeWarning {
					nodes = append(nodes, event.InvolvedObject.Name)
				}
			}
			return nodes
		}
		for _, name := range []string{"prompt", "stuck"} {
			if err := f.client.Tracker().Add(newNode(name)); err != nil {
				f.Fatal(err)
			}
		}
		early := warned(5 * time.Second)
		f.restore("prompt")
		if late := warned(time.Minute); early != nil || !slices.Equal(late, []string{"stuck"}) {
			f.Errorf("warned of %v at once, and of %v later", early, late)
		}
	})
}

func TestNoNodeIsTaintedAgainUnlessAsked(t *testing.T) {
	withFleet(t, 1, 0, func(f *fleet) {
		f.lose(f.all()...)
		f.wantTainted(time.Hour, 0)
	})
}

func TestOnlyAnUnbrokenLossTaints(t *testing.T) {
	withFleet(t, 1, retaintAfter, func(f *fleet) {
		for range 3 {
			f.lose(f.all()...)
			f.wantTainted(retaintAfter-time.Second, 0)
			f.restore(f.all()...)
			f.wantTainted(time.Second, 0)
		}
		f.lose(f.all()...)
		f.wantTainted(retaintAfter+time.Minute, 1)
		f.restore(f.all()...)
		f.wantTainted(time.Second, 0)
	})
}

func TestCapHoldsAndPassesOn(t *testing.T) {
	withFleet(t, 15, retaintAfter, func(f *fleet) {
		f.lose(f.all()...)
		first := f.wantTainted(10*time.Minute, 2)
		f.restore(first[0])
		if next := f.wantTainted(time.Minute, 2); slices.Contains(next, first[0]) {
			f.Errorf("%s was repaired, but %v are tainted", first[0], next)
		}
	})
}

func TestOutageDoesNotCountAgainstANode(t *testing.T) {
	withFleet(t, 1, retaintAfter, func(f *fleet) {
		f.lose(f.all()...)
		f.wantTainted(time.Minute, 0)
		f.away.Store(true)
		time.Sleep(2 * retaintAfter)
		f.away.Store(false)
		f.wantTainted(retaintAfter-time.Second, 0)
		f.wantTainted(time.Minute, 1)
	})
}

func TestStaleWatchTaintsNothing(t *testing.T) {
	withFleet(t, 1, retaintAfter, func(f *fleet) {
		f.unwatched.Store(true)
		f.lose(f.all()...)
		f.wantTainted(3*retaintAfter, 0)
	})
}
