package controller

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/cluster/gate"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/internal/verify/report"
)

const (
	testTime      = 20 * time.Second
	parallelTests = 4
)

// tester stands in for verify, and checks that no node is in two tests at once.
type tester struct {
	t  *testing.T
	mu sync.Mutex
	// faults has the outcome of each node that does not pass, and err is that of every test.
	faults map[string]report.Outcome
	err    error
	// pairs are the tests so far, as node/peer.
	pairs         []string
	engaged       map[string]bool
	running, most int
}

func (v *tester) test(ctx context.Context, node, peer string) (found *report.Report, err error) {
	found = &report.Report{}
	names := slices.DeleteFunc([]string{node, peer}, func(name string) bool { return name == "" })
	v.locked(func() {
		v.pairs, v.running, v.most = append(v.pairs, node+"/"+peer), v.running+1, max(v.most, v.running+1)
		for _, name := range names {
			if v.engaged[name] {
				v.t.Errorf("%s is in two tests", name)
			}
			v.engaged[name] = true
		}
	})
	select {
	case <-ctx.Done():
	case <-time.After(testTime):
	}
	v.locked(func() {
		v.running, err = v.running-1, errors.Join(v.err, ctx.Err())
		for _, name := range names {
			delete(v.engaged, name)
			outcome, faulty := v.faults[name]
			if !faulty {
				outcome.Verdict = report.Passed
			}
			found.Nodes = append(found.Nodes, report.Node{Name: name, Outcome: outcome, Cards: []report.Card{{Name: "efa", Outcome: outcome, Gbps: 90}}})
		}
	})
	return found, err
}

func (v *tester) locked(do func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	do()
}

func (v *tester) want(running int, pairs ...string) {
	v.t.Helper()
	v.locked(func() {
		if !slices.Equal(v.pairs, pairs) || v.running != running {
			v.t.Errorf("the tests were %q, and %d run; want %q and %d", v.pairs, v.running, pairs, running)
		}
		v.pairs = nil
	})
}

var cutOff = report.Outcome{Verdict: report.Failed, Cause: report.CauseNode, Message: "nothing arrives"}

// withGate starts with no nodes.
func withGate(t *testing.T, test func(*fleet, *tester)) {
	v := &tester{faults: map[string]report.Outcome{}, engaged: map[string]bool{}}
	withOptions(t, 0, Options{Verify: &gate.Options{Test: v.test, Namespace: "verify", Parallel: parallelTests}}, 0, func(f *fleet) {
		v.locked(func() { v.t = f.T })
		test(f, v)
	})
}

// join adds new nodes, and open adds one that has no taint.
func (f *fleet) join(count int) {
	for range count {
		f.restore(nodeName(f.size))
		testkit.Must(f, f.client.Tracker().Add(newNode(nodeName(f.size))))
		f.size++
	}
}

func (f *fleet) open(name string, labels map[string]string, taints ...corev1.Taint) {
	f.restore(name)
	testkit.Must(f, f.client.Tracker().Add(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}, Spec: corev1.NodeSpec{Taints: taints}}))
}

// hold gives a node's card to a claim of its name.
func (f *fleet) hold(namespace, node string) {
	claim := &resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: node, CreationTimestamp: metav1.Now()}}
	claim.Status.Allocation = &resourceapi.AllocationResult{}
	claim.Status.Allocation.Devices.Results = []resourceapi.DeviceRequestAllocationResult{{Pool: node, Device: "efa"}}
	testkit.Must(f, f.client.Tracker().Add(claim))
}

func TestNewNodeOpensOnlyAfterItsTestAgainstAnIdlePeer(t *testing.T) {
	withGate(t, func(f *fleet, v *tester) {
		f.open("busy", nil)
		f.hold("research", "busy")
		f.open("far", map[string]string{corev1.LabelTopologyZone: "b"})
		f.open("drained", nil, corev1.Taint{Key: corev1.TaintNodeUnschedulable})
		f.join(1)
		f.wantCondition(testTime/2, "node-0", readiness.Verifying, "against itself")
		f.wantTainted(0, 1)
		f.wantTainted(testTime, 0)

		// A test that the last leader left behind is waited for.
		f.hold("verify", "node-0")
		f.join(1)
		f.wantCondition(time.Minute, "node-1", readiness.Verifying, "waits for its test")
		testkit.Must(f, f.client.ResourceV1().ResourceClaims("verify").Delete(f.Context(), "node-0", metav1.DeleteOptions{}))
		f.wantTainted(time.Minute, 0)
		f.restart()
		f.wantCondition(time.Hour, "node-1", readiness.DevicesReady, "1 expected (verified against node-0, the slowest card at 90 Gb/s)")
		v.want(0, "node-0/", "node-1/node-0")

		events, err := f.client.CoreV1().Events("default").List(f.Context(), metav1.ListOptions{})
		testkit.Must(f, err)
		if slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return e.Type == corev1.EventTypeWarning }) {
			f.Errorf("sound nodes got a warning: %v", events.Items)
		}
	})
}

func TestManyNewNodesAreTestedAFewAtATime(t *testing.T) {
	withGate(t, func(f *fleet, v *tester) {
		f.open("old", nil)
		f.join(30)
		f.wantTainted(10*(testTime+5*time.Second), 0)
		v.locked(func() {
			alone := slices.ContainsFunc(v.pairs, func(pair string) bool { return pair[len(pair)-1] == '/' })
			if v.most != parallelTests || len(v.pairs) != f.size || alone {
				f.Errorf("%d ran at once, of %q", v.most, v.pairs)
			}
		})
	})
}

func TestFailedNodeStaysClosedAcrossLeadersUntilItPasses(t *testing.T) {
	withGate(t, func(f *fleet, v *tester) {
		v.locked(func() { v.faults["node-0"] = cutOff })
		f.open("old", nil)
		f.join(1)
		const says = "the node failed against old: nothing arrives"
		f.wantCondition(time.Hour, "node-0", readiness.VerifyFailed, says)
		// The waits were 0.5, 1, 2, 4, 8 and 16 minutes, and one of 30 is not over.
		v.want(0, slices.Repeat([]string{"node-0/old"}, 7)...)

		f.restart()
		f.wantCondition(testTime/2, "node-0", readiness.VerifyFailed, says)
		f.restart()
		f.wantTainted(testTime/2, 1)
		v.want(1, "node-0/old", "node-0/old")
		v.locked(func() { clear(v.faults) })
		f.wantTainted(testTime, 0)
	})
}

func TestNodeThatFailedAgainstAPeerDoesNotPassAgainstItself(t *testing.T) {
	withGate(t, func(f *fleet, v *tester) {
		v.locked(func() { v.faults["node-0"] = cutOff })
		f.open("old", nil)
		f.join(1)
		f.wantCondition(3*testTime/2, "node-0", readiness.VerifyFailed, "failed against old")
		f.hold("research", "old")
		v.locked(func() { clear(v.faults) })
		f.wantCondition(time.Hour, "node-0", readiness.VerifyFailed, "nothing arrives; its next test waits for an open node")
		f.restart()
		f.wantTainted(time.Hour, 1)
		testkit.Must(f, f.client.ResourceV1().ResourceClaims("research").Delete(f.Context(), "old", metav1.DeleteOptions{}))
		f.wantTainted(2*time.Minute, 0)
		v.want(0, "node-0/old", "node-0/old")
	})
}

func TestBrokenPeerIsLeftOut(t *testing.T) {
	withGate(t, func(f *fleet, v *tester) {
		v.locked(func() { v.faults["old"] = cutOff })
		f.open("old", nil)
		f.join(1)
		f.wantCondition(2*testTime, "node-0", readiness.VerifyInconclusive, "its peer old failed")
		f.wantTainted(time.Minute, 0)
		v.want(0, "node-0/old", "node-0/")
	})
}

func TestFailureOfEveryNewNodeIsNotBlamedOnEach(t *testing.T) {
	withGate(t, func(f *fleet, v *tester) {
		v.locked(func() {
			for i := range 3 {
				v.faults[nodeName(i)] = cutOff
			}
		})
		f.join(2)
		f.wantCondition(time.Hour, "node-0", readiness.VerifyFailed, "nothing arrives")
		f.join(1)
		f.wantCondition(2*testTime, "node-0", readiness.VerifyFabricFailed, "probably not this one's")
		// The first that passes again ends the others' long waits.
		v.locked(func() { clear(v.faults) })
		f.wantTainted(3*time.Minute, 0)
	})
}

func TestNodeThatGoesOrIsOpenedByHandEndsItsTest(t *testing.T) {
	withGate(t, func(f *fleet, v *tester) {
		f.join(2)
		time.Sleep(testTime / 2)
		nodes := f.client.CoreV1().Nodes()
		_, err := nodes.Update(f.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-0"}}, metav1.UpdateOptions{})
		testkit.Must(f, err, nodes.Delete(f.Context(), "node-1", metav1.DeleteOptions{}))
		time.Sleep(time.Second)
		v.locked(func() {
			if len(v.pairs) != 2 || v.running != 0 {
				f.Errorf("%d of %q still run", v.running, v.pairs)
			}
			v.err = errors.New("pods is forbidden")
		})
		f.join(1)
		f.wantCondition(2*testTime, "node-2", readiness.VerifyNotRun, "pods is forbidden")
	})
}
