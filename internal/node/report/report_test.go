package report

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes/scheme"
	fakecorev1 "k8s.io/client-go/kubernetes/typed/core/v1/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/fabricwire/fabricwire/internal/output/finding"
)

var unbound = finding.Finding{Code: "driver-not-bound", Severity: finding.Error, Message: "no driver", Fix: "modprobe efa"}

type cluster struct {
	*fakecorev1.FakeCoreV1
	away   atomic.Bool
	writes atomic.Int32
}

func start(t *testing.T) (*cluster, *Reporter) {
	c := &cluster{FakeCoreV1: &fakecorev1.FakeCoreV1{Fake: &clienttesting.Fake{}}}
	c.AddReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		if action.GetVerb() == "list" {
			return false, nil, nil
		}
		c.writes.Add(1)
		return c.away.Load(), nil, errors.New("connection refused")
	})
	c.AddReactor("*", "*", clienttesting.ObjectReaction(clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder())))
	r := New(c, "node-a")
	go r.Run(t.Context())
	return c, r
}

// after lets time pass, and returns the live reports.
func (c *cluster) after(t *testing.T, d time.Duration) (live []Report) {
	time.Sleep(d)
	synctest.Wait()
	events, err := c.Events(Namespace).List(context.Background(), metav1.ListOptions{LabelSelector: Label})
	if err != nil {
		t.Fatal(err)
	}
	for _, event := range events.Items {
		if r := Of(&event); r.Live(time.Now()) {
			live = append(live, r)
		}
	}
	return live
}

func TestHealthyNodeWritesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, r := start(t)
		r.Set("host", finding.Finding{Code: "no-huge-pages", Severity: finding.Warning})
		if c.after(t, time.Hour); c.writes.Load() != 0 {
			t.Errorf("%d writes", c.writes.Load())
		}
	})
}

func TestReportLastsAsLongAsItsFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, r := start(t)
		r.Set("hardware", unbound, unbound)
		for range 12 {
			live := c.after(t, 10*time.Minute)
			if len(live) != 1 || live[0].Node != "node-a" || live[0].Message != "no driver (and 1 more like it)" || live[0].Fix != unbound.Fix {
				t.Fatalf("got %+v", live)
			}
		}
		if n := c.writes.Load(); n > 26 {
			t.Errorf("%d writes in two hours", n)
		}
		r.Set("hardware")
		if live := c.after(t, pause); len(live) != 0 {
			t.Fatalf("after the repair: %+v", live)
		}
		before := c.writes.Load()
		if c.after(t, time.Hour); c.writes.Load() != before {
			t.Error("a repaired node still writes")
		}
	})
}

func TestSourcesDoNotEraseEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, r := start(t)
		r.Set("hardware", unbound)
		r.Set("kubelet", finding.Finding{Code: "kubelet-not-registered", Severity: finding.Error})
		c.after(t, time.Minute)
		r.Set("kubelet")
		if live := c.after(t, time.Minute); len(live) != 1 || live[0].Code != unbound.Code {
			t.Errorf("got %+v", live)
		}
	})
}

func TestFaultAndRepairOutlastAnAPIOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, r := start(t)
		for _, faults := range [][]finding.Finding{{unbound}, nil} {
			c.away.Store(true)
			r.Set("hardware", faults...)
			c.after(t, time.Minute)
			c.away.Store(false)
			if live := c.after(t, time.Minute); len(live) != len(faults) {
				t.Errorf("got %+v, want %+v", live, faults)
			}
		}
	})
}

func TestEventIsValidForAnyNodeAndText(t *testing.T) {
	f := finding.Finding{Code: "efa-installer-failed", Message: "\x1b[2J" + strings.Repeat("é\n", 2000)}
	event := newEvent(strings.Repeat("a", 253), f, time.Now(), time.Now(), 1)
	if problems := validation.IsDNS1123Subdomain(event.Name); problems != nil {
		t.Error(problems)
	}
	if len(event.Message) > 1024 || strings.ContainsAny(event.Message, "\x1b\n\ufffd") || event.Reason != "EFAInstallerFailed" {
		t.Errorf("reason %s, message %q", event.Reason, event.Message)
	}
	if r := Of(event); !r.Live(time.Now()) || r.Live(time.Now().Add(lifetime)) {
		t.Error("a report must live until it misses its renewals, and no longer")
	}
	event.InvolvedObject = corev1.ObjectReference{Kind: "Pod", Name: "node-a"}
	if Of(event).Live(time.Now()) {
		t.Error("a pod's Event was taken for a node's")
	}
}
