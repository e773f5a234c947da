package lab

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/fabricwire/fabricwire/test/lab/probe"
)

// DefaultValues brings Install as near to the chart's own values as the lab allows. The controller runs, and memlock
// is small only where the lab cannot raise it.
func DefaultValues(t T) string {
	t.Helper()
	values := "controller: {enabled: true}\n"
	if memlock := defaultMemlock(t); memlock != probe.Unlimited {
		values += fmt.Sprintln("memlock:", memlock)
	}
	return values
}

func defaultMemlock(t T) uint64 {
	t.Helper()
	if MemlockCeiling(t) == probe.Unlimited {
		return probe.Unlimited
	}
	return 3 << 20
}

// Cards waits for a pod's main container, and returns the paths of its device nodes. It must have count of them that
// it may open, none of them in taken, and the memlock of DefaultValues.
func (l *Lab) Cards(t T, pod *corev1.Pod, count int, taken ...string) []string {
	t.Helper()
	started := l.WaitForPod(t, pod, "to start", func(pod *corev1.Pod) bool { return pod.Status.Phase != corev1.PodPending })
	if started.Status.Phase != corev1.PodRunning {
		t.Fatalf("%s is %s: %s: %s", pod.Name, started.Status.Phase, started.Status.Reason, started.Status.Message)
	}
	view := l.View(t, pod, "main")
	if memlock := defaultMemlock(t); len(view.Nodes) != count || view.Memlock != memlock {
		t.Fatalf("%s has %v and a memlock limit of %d, want %d cards and %d", pod.Name, view.Nodes, view.Memlock, count, memlock)
	}
	for _, node := range view.Nodes {
		if node.Open != "ENXIO" || slices.Contains(taken, node.Path) {
			t.Fatalf("%s has %v; other pods have %v", pod.Name, node, taken)
		}
	}
	return view.Paths()
}
