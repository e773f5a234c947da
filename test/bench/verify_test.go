package bench

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/vm"
)

// TestEmulatedEFA has the row that needs traffic, and so a lab of its own. That is too dear for `make test`.
func TestEmulatedEFA(t *testing.T) {
	if *fullFlag || lab.Full() {
		t.Run("verify", func(t *testing.T) { vm.RunEFACluster(t, vm.EFAOptions{}, verifyRow) })
	}
}

func verifyRow(t *testing.T, l *lab.Lab, nodes []*vm.Node) {
	l.Install(t, vm.DefaultValues)
	defer vm.Pace(nodes)()
	command, byHand := &driver{name: "command"}, &driver{name: "by hand"}
	seconds := figures{}
	for round := range rounds(3) {
		for _, way := range rotated([]*driver{command, byHand}, round) {
			for _, node := range nodes {
				l.Node(t, node.Name).WaitForOffer(t, lab.Offer{Claims: len(node.EFAs), Limits: len(node.EFAs)})
			}
			namespace, start := l.Namespace(t), time.Now()
			if way == byHand {
				verifyByHand(t, l, namespace, nodes)
			} else if out, err := vm.Verify(t, l, namespace, vm.Libfabric1).CombinedOutput(); err != nil {
				t.Fatalf("%v:\n%s", err, out)
			}
			seconds.add(way, time.Since(start).Seconds())
		}
	}
	r := row{
		name: "`verify` of 2 nodes with 2 cards each", unit: "s", own: seconds[command], floor: seconds[byHand],
		ratios: []ratio{{to: "floor", base: seconds[byHand]}},
		note: "The floor is kubectl: a pod with all the cards of each node, the same two runs of `fi_pingpong` on each rail " +
			"in turn, and the pods' deletion. It runs no `check` and reads no counters.",
	}
	if err := r.validate(); err != nil {
		t.Error(err)
	}
	load := strings.Fields(string(get(os.ReadFile("/proc/loadavg"))(t)))
	fmt.Printf("\nEmulated EFA, %d cores, load average %s at the end.\n\n%s\n", runtime.NumCPU(), strings.Join(load[:3], " "), table{rows: []row{r}})
}

// verifyByHand does the least that tests the same pairs, from no pod to no pod.
func verifyByHand(t *testing.T, l *lab.Lab, namespace string, nodes []*vm.Node) {
	rails := len(nodes[0].EFAs)
	var pods []*corev1.Pod
	for _, node := range nodes {
		pod := lab.Pod(namespace, node.Name, node.Name)
		main := &pod.Spec.Containers[0]
		main.Image, main.Command = vm.Libfabric1.Image(), []string{"sh", "-c", "trap exit TERM; sleep 1d & wait"}
		l.Create(t, lab.Claim(namespace, node.Name, lab.Request("efa", lab.EFAClass, int64(rails))), l.Node(t, node.Name).Select(pod))
		pods = append(pods, pod)
	}
	for i, pod := range pods {
		pods[i] = l.WaitForPhase(t, pod, corev1.PodRunning)
	}
	// Each end makes all its runs under one exec, in turn, since they poll and a guest has one processor.
	together(t, len(pods), func(i int) error {
		pod, port, script := pods[i], 47600, "set -e; export FI_EFA_ENABLE_SHM_TRANSFER=0\n"
		for rail := range rails {
			for _, flags := range []string{"-c -S 4096 -I 32", "-m tagged -I 3"} {
				run := fmt.Sprintf("FI_EFA_IFACE=efa_%d fi_pingpong -p efa -e rdm -d efa_%[1]d-rdm %s", rail, flags)
				if port++; i == 0 {
					script += fmt.Sprintf("%s -B %d\n", run, port)
				} else {
					// The client is refused until the server listens.
					script += fmt.Sprintf("until %s -P %d %s; do [ $? = 111 ]; sleep 0.2; done\n", run, port, pods[0].Status.PodIP)
				}
			}
		}
		out, err := l.Exec(t, pod, "main", "sh", "-c", script)
		if err != nil || strings.Count(out, "\n1m ") != rails {
			return errors.Join(fmt.Errorf("%s printed:\n%s", pod.Name, out), err)
		}
		return nil
	})
	l.Kubectl(t, "delete", "pods,resourceclaims", "--all", "--namespace", namespace)
}
