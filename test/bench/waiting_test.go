package bench

import (
	"context"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/fabricwire/fabricwire/test/lab"
)

// waiting times the binding of a pod that asks for no card, with and without pods that wait for a whole node's cards.
// It installs the chart and adds nodes, which stay, so it is the last row.
func (b *bench) waiting(t *testing.T) {
	all, crowd := len(b.machine.NICs), size(64, 2)
	for i := range size(2, 0) {
		b.AddNode(t, fmt.Sprint("added-", i), b.machine.Name)
	}
	b.Install(t, lab.DefaultValues(t))
	namespace := b.Namespace(t)
	for _, n := range b.Nodes() {
		holder := n.Select(lab.LimitPod(namespace, "holder-on-"+n.Name, 1))
		b.Create(t, holder)
		b.Cards(t, holder, 1)
	}

	took := map[int]series{}
	for round := range rounds(15) {
		for _, n := range rotated([]int{0, crowd}, round) {
			pods := make([]*corev1.Pod, n)
			together(t, n, func(i int) error {
				pods[i] = lab.LimitPod(namespace, fmt.Sprint("waiting-", i), int64(all))
				return b.TryCreate(t, pods[i])
			})
			for _, pod := range pods {
				b.WaitUnschedulable(t, pod)
			}
			var samples series
			for range size(7, 1) {
				samples = append(samples, b.timeToBind(t, namespace))
			}
			took[n] = append(took[n], samples.quantile(0.5))
			b.DeletePods(t, pods...)
		}
	}
	b.table.add(row{
		name: fmt.Sprintf("Unrelated pod bound while %d pods wait for %d EFAs", crowd, all), unit: "ms",
		own: took[crowd], ratios: []ratio{{"quiet", took[0], 1.2}},
		note: fmt.Sprintf("From its creation, with the chart's defaults and %d EFAs free on every node. On the quiet cluster it took %s.",
			all-1, took[0].format(" ms")),
	})
}

// timeToBind also runs the pod and deletes it. That makes the scheduler try every waiting pod again, so a
// scheduler that is slow to refuse them is busy when the next pod comes.
func (b *bench) timeToBind(t *testing.T, namespace string) float64 {
	pod := lab.Pod(namespace, "unrelated")
	ctx, cancel := context.WithTimeout(t.Context(), b.Options.Timeout)
	defer cancel()
	events := get(b.Client.CoreV1().Pods(namespace).Watch(ctx, metav1.SingleObject(metav1.ObjectMeta{Name: pod.Name})))(t)
	settle(500 * time.Millisecond)

	start := time.Now()
	get(b.Client.CoreV1().Pods(namespace).Create(ctx, pod, metav1.CreateOptions{}))(t)
	get(watchtools.UntilWithoutRetry(ctx, events, func(event watch.Event) (bool, error) {
		seen, ok := event.Object.(*corev1.Pod)
		return ok && seen.Spec.NodeName != "", nil
	}))(t)
	took := milliseconds(time.Since(start))

	b.WaitForPhase(t, pod, corev1.PodRunning)
	b.DeletePods(t, pod)
	return took
}
