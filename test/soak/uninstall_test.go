package soak_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// removal is the commands that docs/install.md gives for it.
type removal struct{ closeClasses, listHolders, uninstall string }

func documentedRemoval(t *testing.T, l *lab.Lab) removal {
	page, err := os.ReadFile(filepath.Join(l.Kit.Repository, "docs", "install.md"))
	testkit.Must(t, err)
	_, section, _ := strings.Cut(string(page), "## Uninstall\n")
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1)
	if len(blocks) != 3 {
		t.Fatalf("the section on uninstalling has %d commands, want 3", len(blocks))
	}
	return removal{blocks[0][1], blocks[1][1], blocks[2][1]}
}

// uninstall removes the driver in haste, recovers, and then removes it in order.
func uninstall(t *testing.T, l *lab.Lab, h *hardware) {
	n, steps := newNode(t, l, h), documentedRemoval(t, l)
	pods := l.Client.CoreV1().Pods(n.namespace)
	hold := func(name string) *corev1.Pod {
		pod := lab.Pod(n.namespace, name, name)
		l.Create(t, lab.Claim(n.namespace, name, lab.Request("efa", lab.EFAClass, 2)), pod)
		return pod
	}
	removeDriver := func() {
		l.Command(t, "sh", "-c", steps.uninstall)
		l.WaitFor(t, "the driver to go", func() error {
			if left := l.DriverPods(t); len(left) > 0 {
				return fmt.Errorf("pod %s is left", left[0].Name)
			}
			return nil
		})
	}
	stays, leaves, forced := hold("stays"), hold("leaves"), hold("forced")
	nodes := l.View(t, stays, "main").Nodes
	l.View(t, leaves, "main")
	l.View(t, forced, "main")

	removeDriver()
	l.RestartContainer(t, stays, "main")
	if view := l.View(t, stays, "main"); len(nodes) != 2 || fmt.Sprint(view.Nodes) != fmt.Sprint(nodes) || view.Memlock != memlock {
		t.Errorf("without the driver, a holder of %v restarts with %v and memlock %d", nodes, view.Nodes, view.Memlock)
	}
	testkit.Must(t, pods.Delete(t.Context(), leaves.Name, metav1.DeleteOptions{}))
	testkit.Must(t, pods.Delete(t.Context(), forced.Name, *metav1.NewDeleteOptions(0)))
	l.WaitForDevices(t, 0)
	l.WaitForLine(t, l.Kubelet.Log, "not registered", n.namespace+"/"+leaves.Name)
	if _, err := pods.Get(t.Context(), leaves.Name, metav1.GetOptions{}); err != nil || len(n.census.running(n.namespace, leaves.Name)) > 0 {
		t.Errorf("a pod that is deleted without the driver should stop and stay Terminating: %v", err)
	}

	l.Install(t, values)
	l.WaitFor(t, "the Terminating pod to go", func() error { return gone(pods.Get(t.Context(), leaves.Name, metav1.GetOptions{})) })
	l.WaitForDevices(t, len(h.nics))

	l.Command(t, "sh", "-c", steps.closeClasses)
	listed := l.Command(t, "sh", "-c", steps.listHolders)
	if fields := strings.Fields(listed); strings.Count(listed, "\n") != 1 || fields[0] != n.namespace || fields[1] != stays.Name {
		t.Errorf("the holders are listed as %q, want just pod %s", listed, stays.Name)
	}
	l.DeletePods(t, stays)
	if reason := l.WaitUnschedulable(t, hold("late")); !strings.Contains(reason, lab.EFAClass+" does not exist") {
		t.Errorf("a pod that comes after the classes have gone waits because: %s", reason)
	}
	l.WaitFor(t, "an empty list of holders", func() error {
		if listed, _ := l.Try(t, "", "sh", "-c", steps.listHolders); listed != "" {
			return fmt.Errorf("it is %q", listed)
		}
		return nil
	})
	n.comesTrue(tidy, func() error { return checkTidy(n.files(), "") })
	removeDriver()
}
