package soak_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// trouble matches the Events of a start that failed, which the kubelet's retries would hide.
var trouble = regexp.MustCompile(`(?m)^(Failed|FailedPrepareDynamicResources|Memlock\w+|DeviceChanged|ForeignDevices):.*`)

// surge has no outages to excuse anything: every holder must have its devices, and its limit exactly once.
func surge(t *testing.T, l *lab.Lab, h *hardware) {
	c := newChurn(newNode(t, l, h), *seed)
	c.comesTrue(recovers, c.pluginServes)
	stopWatching := c.watchSlices()
	stop := c.start()

	// The old pod stays until the new one has been ready for minReadySeconds.
	keepOld := func(seconds int) {
		l.Kubectl(t, "patch", "daemonset/fabricwire-node", "--namespace", lab.DriverNamespace, "--patch", fmt.Sprintf(`{"spec": {"minReadySeconds": %d}}`, seconds))
	}
	release := func(number int) []string {
		return []string{values, fmt.Sprintf(`node: {podAnnotations: {release: "%d"}}`, number)}
	}
	keepOld(3600)
	testkit.Must(t, l.Helm(t, release(0)))
	l.WaitFor(t, "two plugins that serve", c.bothServe)
	both := span{from: time.Now()}
	l.WaitFor(t, "holders to start beside two plugins", func() error {
		if count := len(c.census.where(func(c container) bool { return c.creating.from.After(both.from) && len(c.nodes) > 0 })); count < 6 {
			return fmt.Errorf("%d have", count)
		}
		return nil
	})
	testkit.Must(t, c.bothServe())
	keepOld(0)
	l.WaitForDriver(t)
	for number := 1; number < *rollOuts; number++ {
		l.Install(t, release(number)...)
	}

	stop()
	c.checkQuiet()
	stopWatching()
	for _, event := range trouble.FindAllString(l.Events(t, c.namespace, ""), -1) {
		// The kubelet can learn of a pod before the Node authorizer does.
		if !strings.Contains(event, "no relationship found") {
			t.Errorf("unexpected Event %s", event)
		}
	}
	t.Logf("%d roll-outs under %d pod lifecycles", *rollOuts, c.lifecycles.Load())
}

func (n *node) bothServe() error {
	pods := n.DriverPods(n.t)
	if len(pods) != 2 {
		return fmt.Errorf("there are %d pods", len(pods))
	}
	for _, pod := range pods {
		url, err := metricsURL(pod)
		if err == nil {
			err = checkServing(url)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// watchSlices fails the test if, at any moment until stop is called, a slice is deleted or offers less than all cards.
func (n *node) watchSlices() (stop func()) {
	watcher, err := n.Client.ResourceV1().ResourceSlices().Watch(n.t.Context(), metav1.ListOptions{})
	testkit.Must(n.t, err)
	return background(n.t, func(ctx context.Context) {
		context.AfterFunc(ctx, watcher.Stop)
		for event := range watcher.ResultChan() {
			if slice, ok := event.Object.(*resourcev1.ResourceSlice); ok && event.Type == watch.Deleted {
				n.holds(published, fmt.Errorf("slice %s was deleted", slice.Name))
			} else if ok {
				n.holds(published, checkSlices([]resourcev1.ResourceSlice{*slice}, n.hardware.now()))
			}
		}
		if ctx.Err() == nil {
			n.holds(published, errors.New("the watch on the slices has ended"))
		}
	})
}
