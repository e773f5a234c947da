package lab

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab/probe"
)

// WaitForPod returns the pod's current state once check accepts it. Only pod's name and namespace are used.
func (l *Lab) WaitForPod(t T, pod *corev1.Pod, what string, check func(*corev1.Pod) bool) (current *corev1.Pod) {
	t.Helper()
	l.WaitFor(t, "pod "+pod.Name+" "+what, func() (err error) {
		current, err = l.Client.CoreV1().Pods(pod.Namespace).Get(t.Context(), pod.Name, metav1.GetOptions{})
		if err != nil || check(current) {
			return err
		}
		status, err := json.Marshal(current.Status)
		return cmp.Or(err, fmt.Errorf("its status is %s", status))
	})
	return current
}

// WaitForPhase returns the pod's current state once it is in the given phase.
func (l *Lab) WaitForPhase(t T, pod *corev1.Pod, phase corev1.PodPhase) *corev1.Pod {
	t.Helper()
	return l.WaitForPod(t, pod, "to be "+string(phase), func(pod *corev1.Pod) bool { return pod.Status.Phase == phase })
}

// WaitUnschedulable returns the scheduler's reason once it has failed to place the pod.
func (l *Lab) WaitUnschedulable(t T, pod *corev1.Pod) (reason string) {
	t.Helper()
	l.WaitForPod(t, pod, "to be unschedulable", func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			reason = c.Message
			return c.Reason == corev1.PodReasonUnschedulable
		})
	})
	return reason
}

// ContainerStatus returns the status of a container or init container, which is zero before the kubelet reports one.
func ContainerStatus(pod *corev1.Pod, container string) corev1.ContainerStatus {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.Name == container {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

// Logs returns the output of a container's latest run. It is empty before the first.
func (l *Lab) Logs(t T, pod *corev1.Pod, container string) string {
	logs, err := l.Client.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{Container: container}).DoRaw(t.Context())
	if err != nil {
		return ""
	}
	return string(logs)
}

// View waits for a container that runs the probe, and returns what that saw when it last started.
func (l *Lab) View(t T, pod *corev1.Pod, container string) (view probe.View) {
	t.Helper()
	l.WaitForPod(t, pod, "to start container "+container, func(pod *corev1.Pod) bool {
		state := ContainerStatus(pod, container).State
		return (state.Running != nil || state.Terminated != nil) && json.Unmarshal([]byte(l.Logs(t, pod, container)), &view) == nil
	})
	return view
}

// Exec runs a command in a container through `kubectl exec`, and returns its standard output.
func (l *Lab) Exec(t T, pod *corev1.Pod, container string, command ...string) (string, error) {
	return l.Try(t, "", "kubectl", append([]string{"exec", "--namespace", pod.Namespace, pod.Name, "--container", container, "--"}, command...)...)
}

// PID waits until a container runs, and returns its main process's id. All nodes share the lab's process ids.
func (l *Lab) PID(t T, pod *corev1.Pod, container string) (pid int) {
	t.Helper()
	l.WaitForPod(t, pod, "to run container "+container, func(pod *corev1.Pod) bool {
		status := ContainerStatus(pod, container)
		if status.State.Running == nil {
			return false
		}
		tasks := l.Node(t, pod.Spec.NodeName).Path("/run/containerd/io.containerd.runtime.v2.task/k8s.io")
		text, _ := os.ReadFile(filepath.Join(tasks, strings.TrimPrefix(status.ContainerID, "containerd://"), "init.pid"))
		pid, _ = strconv.Atoi(string(text))
		return pid > 1 && unix.Kill(pid, 0) == nil
	})
	return pid
}

// KillContainer kills a container's main process, and leaves the rest to the kubelet.
func (l *Lab) KillContainer(t T, pod *corev1.Pod, container string) {
	t.Helper()
	testkit.Must(t, unix.Kill(l.PID(t, pod, container), unix.SIGKILL))
}

// RestartContainer kills a container and waits until the kubelet has started it again.
func (l *Lab) RestartContainer(t T, pod *corev1.Pod, container string) {
	t.Helper()
	old := l.PID(t, pod, container)
	testkit.Must(t, unix.Kill(old, unix.SIGKILL))
	l.WaitFor(t, "container "+container+" to restart", func() error {
		if l.PID(t, pod, container) == old {
			return errors.New("the killed process is still there")
		}
		return nil
	})
}

// DeletePods deletes pods and waits until they are gone, by when the kubelet has unprepared their claims.
func (l *Lab) DeletePods(t T, pods ...*corev1.Pod) {
	t.Helper()
	for _, pod := range pods {
		testkit.Must(t, l.Client.CoreV1().Pods(pod.Namespace).Delete(t.Context(), pod.Name, metav1.DeleteOptions{}))
	}
	for _, pod := range pods {
		l.WaitFor(t, "pod "+pod.Name+" to go", func() error {
			_, err := l.Client.CoreV1().Pods(pod.Namespace).Get(t.Context(), pod.Name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				return nil
			}
			return cmp.Or(err, errors.New("it is still there"))
		})
	}
}
