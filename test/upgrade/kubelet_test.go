package upgrade

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fabricwire/fabricwire/test/lab"
)

// restartKubelet returns once the new kubelet has admitted or refused its pods again, and has reported its own view of the node.
func restartKubelet(t *testing.T, l *lab.Lab, n *lab.Node, namespace string) {
	t.Helper()
	n.Kubelet.Restart(t)
	// The kubelet admits pods in the order of their age.
	youngest := n.Select(lab.Pod(namespace, "after-restart-on-"+n.Name))
	l.Create(t, youngest)
	l.WaitForPhase(t, youngest, corev1.PodRunning)
	waitForReport(t, l, n)
}

// waitForReport waits for the kubelet's next report of its node, so that no check is met by what an earlier plugin or kubelet left.
func waitForReport(t *testing.T, l *lab.Lab, n *lab.Node) {
	t.Helper()
	since := time.Now()
	l.WaitFor(t, "the kubelet of "+n.Name+" to report", func() error {
		if !slices.ContainsFunc(n.Object(t).Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.LastHeartbeatTime.After(since)
		}) {
			return errors.New("the node's status is older")
		}
		return nil
	})
}

// offersNoLimits fails t if the kubelet reports an allocatable EFA, however briefly, before stop is called.
func offersNoLimits(t *testing.T, n *lab.Node) (stop func()) {
	t.Helper()
	return n.Watch(t, func(node *corev1.Node) error {
		if allocatable := node.Status.Allocatable[lab.EFAResource]; !allocatable.IsZero() {
			return fmt.Errorf("it offered %s EFAs for limits, beside a pod that got its limit through DRA", &allocatable)
		}
		return nil
	})
}
