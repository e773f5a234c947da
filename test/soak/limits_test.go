package soak_test

import (
	"context"
	"errors"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/fabricwire/fabricwire/internal/node/kubelet"
	"github.com/fabricwire/fabricwire/test/lab"
)

const efaResource = "vpc.amazonaws.com/efa"

// limitJob is one pod with a resource limit, under a controller that replaces it if it fails.
type limitJob struct {
	name  string
	cards int
	// initOnly asks in an init container alone, which the kubelet's list of pods leaves out.
	initOnly bool
	// forced ends the pod with a forced deletion, so that it runs on after the kubelet has freed its cards.
	forced bool
	stay   time.Duration
}

func (j limitJob) replicaSet(namespace string) *appsv1.ReplicaSet {
	labels, spec := map[string]string{"job": j.name}, lab.Pod(namespace, j.name).Spec
	spec.HostNetwork = true
	asks := &spec.Containers[0]
	if j.initOnly {
		spec.InitContainers = []corev1.Container{lab.Container("init")}
		asks = &spec.InitContainers[0]
		asks.Command = []string{"sleep", "3"}
	}
	asks.Resources.Limits = corev1.ResourceList{efaResource: *resource.NewQuantity(int64(j.cards), resource.DecimalSI)}
	return &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: j.name},
		Spec: appsv1.ReplicaSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec},
		},
	}
}

func (c *churn) podsOf(j limitJob) ([]corev1.Pod, error) {
	list, err := c.Client.CoreV1().Pods(c.namespace).List(c.t.Context(), metav1.ListOptions{LabelSelector: "job=" + j.name})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// visitWithLimit is the life of a limit job. It returns the pods that failed before one ran.
func (c *churn) visitWithLimit(j limitJob) (failed []corev1.Pod) {
	ctx, pods := c.t.Context(), c.Client.CoreV1().Pods(c.namespace)
	c.create(j.replicaSet(c.namespace))
	c.comesTrue(unstuck, func() error {
		all, err := c.podsOf(j)
		failed = nil
		runs := false
		for _, pod := range all {
			if pod.Status.Phase == corev1.PodFailed {
				failed = append(failed, pod)
			}
			runs = runs || pod.Status.Phase == corev1.PodRunning && len(c.runsOf(&pod, "main")) > 0
		}
		if err == nil && !runs {
			err = errors.New("no pod of " + j.name + " runs")
		}
		return err
	})
	sleep(ctx, j.stay)
	c.comesTrue(unstuck, func() error {
		return unlessGone(c.Client.AppsV1().ReplicaSets(c.namespace).Delete(ctx, j.name, metav1.DeleteOptions{}))
	})
	deletion := metav1.DeleteOptions{}
	if j.forced {
		deletion.GracePeriodSeconds = new(int64(0))
	}
	c.comesTrue(unstuck, func() error {
		left, err := c.podsOf(j)
		if err != nil || len(left) == 0 {
			return err
		}
		return errors.Join(errors.New("pod "+left[0].Name+" has not gone"), pods.DeleteCollection(ctx, deletion, metav1.ListOptions{LabelSelector: "job=" + j.name}))
	})
	c.lifecycles.Add(1)
	return failed
}

// recordLimits follows the kubelet's checkpoint, and notes what it gives each container of a limit job, until stop is called.
func (n *node) recordLimits() (stop func()) {
	given := map[[2]string][]string{}
	halt := background(n.t, func(ctx context.Context) {
		for sleep(ctx, lookInterval) {
			allocations, _ := kubelet.ReadAllocations(pluginapi.DevicePluginPath)
			for _, a := range allocations {
				given[[2]string{a.PodUID, a.ContainerName}] = a.IDs()
			}
		}
	})
	return sync.OnceFunc(func() {
		halt()
		for _, c := range n.census.where(func(c container) bool { return c.namespace == n.namespace }) {
			_, viaInit := given[[2]string{c.podUID, "init"}]
			if cards := given[[2]string{c.podUID, c.name}]; cards != nil || viaInit {
				n.allot(c.pod, c.name, allotment{claim: "the limit of " + c.pod, cards: cards})
			}
		}
	})
}
