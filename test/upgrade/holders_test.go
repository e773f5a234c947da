package upgrade

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// holder is a running pod with 4 cards, as it started.
type holder struct {
	pod   *corev1.Pod
	pid   int
	cards []string
}

// hold starts a pod, which must get none of the cards in taken.
func hold(t *testing.T, l *lab.Lab, pod *corev1.Pod, taken ...string) holder {
	t.Helper()
	l.Create(t, pod)
	cards := l.Cards(t, pod, 4, taken...)
	return holder{pod: current(t, l, pod), pid: l.PID(t, pod, "main"), cards: cards}
}

// holdThroughDRA starts a pod with a limit, for which the scheduler must have made a claim.
func holdThroughDRA(t *testing.T, l *lab.Lab, n *lab.Node, namespace string, taken ...string) holder {
	t.Helper()
	h := hold(t, l, n.Select(lab.LimitPod(namespace, "via-dra", 4)), taken...)
	if h.pod.Status.ExtendedResourceClaimStatus == nil {
		t.Fatalf("%s did not get its limit through DRA", h.pod.Name)
	}
	return h
}

func current(t *testing.T, l *lab.Lab, pod *corev1.Pod) *corev1.Pod {
	t.Helper()
	pod, err := l.Client.CoreV1().Pods(pod.Namespace).Get(t.Context(), pod.Name, metav1.GetOptions{})
	testkit.Must(t, err)
	return pod
}

// undisturbed checks that each holder still runs its first process, which still has its cards.
func undisturbed(t *testing.T, l *lab.Lab, holders ...holder) {
	t.Helper()
	for _, h := range holders {
		pod := current(t, l, h.pod)
		restarts := lab.ContainerStatus(pod, "main").RestartCount
		if pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil || restarts > 0 {
			t.Fatalf("%s is %s after %d restarts: %s: %s", pod.Name, pod.Status.Phase, restarts, pod.Status.Reason, pod.Status.Message)
		}
		if pid := l.PID(t, pod, "main"); pid != h.pid {
			t.Fatalf("%s was process %d and is now %d", pod.Name, h.pid, pid)
		}
		out, err := l.Exec(t, pod, "main", "sh", "-c", "echo /dev/infiniband/*")
		testkit.Must(t, err)
		if got := strings.Fields(out); !slices.Equal(got, h.cards) {
			t.Fatalf("%s has %v, and had %v", pod.Name, got, h.cards)
		}
	}
}

func restartWithSameCards(t *testing.T, l *lab.Lab, holders ...holder) {
	t.Helper()
	for _, h := range holders {
		l.RestartContainer(t, h.pod, "main")
		if got := l.Cards(t, h.pod, len(h.cards)); !slices.Equal(got, h.cards) {
			t.Fatalf("%s restarted with %v, and had %v", h.pod.Name, got, h.cards)
		}
	}
}

func stillWaits(t *testing.T, l *lab.Lab, pod *corev1.Pod) {
	t.Helper()
	if node := current(t, l, pod).Spec.NodeName; node != "" {
		t.Fatalf("%s was placed on %s, beside a pod that got its limit through DRA", pod.Name, node)
	}
}
