package limits

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"

	"github.com/fabricwire/fabricwire/test/lab"
)

// staysHealthy fails t if, before it ends, the controller, status or the metrics count anything but 32 healthy cards.
func (c cluster) staysHealthy(t *testing.T, n *lab.Node, driver *corev1.Pod) {
	t.Helper()
	n.Watch(t, func(node *corev1.Node) error { return lab.CheckFabricReady(node, cards) })
	var polling sync.WaitGroup
	t.Cleanup(polling.Wait)
	polling.Go(func() {
		for t.Context().Err() == nil {
			_, metricsErr := c.held(t, driver)
			if err := errors.Join(n.CheckStatus(t, cards), metricsErr); err != nil {
				t.Error(err)
				return
			}
			time.Sleep(500 * time.Millisecond)
		}
	})
}

func (c cluster) waitForHeld(t *testing.T, driver *corev1.Pod, want int) {
	t.Helper()
	c.WaitFor(t, fmt.Sprintf("the metrics to show %d held cards", want), func() error {
		got, err := c.held(t, driver)
		if err != nil || got != want {
			return cmp.Or(err, fmt.Errorf("they show %d", got))
		}
		return nil
	})
}

// held returns how many cards a plugin's metrics show as allocated. They must show each card once, and healthy.
func (c cluster) held(t *testing.T, driver *corev1.Pod) (int, error) {
	port := fmt.Sprint(driver.Spec.Containers[0].Ports[0].ContainerPort)
	page, err := c.Client.CoreV1().Pods(driver.Namespace).ProxyGet("http", driver.Name, port, "metrics", nil).
		DoRaw(context.WithoutCancel(t.Context()))
	if err != nil {
		return 0, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(page))
	if err != nil {
		return 0, err
	}
	states := map[string]int{}
	for _, metric := range families["fabricwire_devices"].GetMetric() {
		for _, label := range metric.GetLabel() {
			if label.GetName() == "state" {
				states[label.GetValue()] += int(metric.GetGauge().GetValue())
			}
		}
	}
	series := func(name string) int { return len(families[name].GetMetric()) }
	known, unhealthy, holders := series("fabricwire_device_info"), series("fabricwire_device_unhealthy"), series("fabricwire_device_holder")
	if states["free"]+states["allocated"] != cards || states["unhealthy"] != 0 || known != cards || unhealthy != 0 || holders != states["allocated"] {
		return 0, fmt.Errorf("the metrics count %v, and name %d cards, %d faults and %d holders", states, known, unhealthy, holders)
	}
	return states["allocated"], nil
}
