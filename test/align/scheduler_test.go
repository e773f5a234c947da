package align

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// running waits for a pod's container "main", checks that it has exactly its claims' cards, and returns its devices.
func (n *node) running(t *testing.T, pod *corev1.Pod) (devices result) {
	t.Helper()
	view := n.View(t, pod, "main")
	for _, status := range n.WaitForPhase(t, pod, corev1.PodRunning).Status.ResourceClaimStatuses {
		devices = append(devices, n.Allocated(t, pod.Namespace, *status.ResourceClaimName)...)
	}
	var want []string
	_, nics := n.hardwareOf(t, devices)
	for _, nic := range nics {
		want = append(want, fmt.Sprint("/dev/infiniband/uverbs", nic.Verbs))
	}
	if got := slices.Sorted(slices.Values(view.Paths())); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("pod %s has %v, want %v", pod.Name, got, want)
	}
	return devices
}

// launch creates pods from the template for a number of GPUs.
func (n *node) launch(t *testing.T, namespace string, gpus, replicas int) (pods []*corev1.Pod) {
	t.Helper()
	manifest := n.template(t, "--gpus", gpus)
	n.Apply(t, namespace, manifest)
	stanza := stanzaOf(t, manifest)
	for i := range replicas {
		pod := lab.Pod(namespace, fmt.Sprintf("gpus-%d-rank-%d", gpus, i))
		pod.Spec.ResourceClaims, pod.Spec.Containers[0].Resources = stanza.ResourceClaims, stanza.Containers[0].Resources
		n.Create(t, pod)
		pods = append(pods, pod)
	}
	return pods
}

var verdicts = regexp.MustCompile("cannot allocate all claims|timed out")

// verdictOn waits until the scheduler has tried to allocate a pod's claims and failed.
func (n *node) verdictOn(t *testing.T, pod *corev1.Pod) (verdict string) {
	t.Helper()
	n.WaitFor(t, "the scheduler's verdict", func() error {
		current, err := n.Client.CoreV1().Pods(pod.Namespace).Get(t.Context(), pod.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if verdict = verdicts.FindString(fmt.Sprint(current.Status.Conditions)); verdict == "" {
			return fmt.Errorf("the pod has %v", current.Status.Conditions)
		}
		return nil
	})
	return verdict
}

func (n *node) testNearMiss(t *testing.T) {
	namespace := n.Namespace(t)
	small := n.launch(t, namespace, 1, 1)[0]
	n.running(t, small)
	before := n.schedulerTimes(t)
	whole := n.launch(t, namespace, 8, 1)[0]
	if verdict := n.verdictOn(t, whole); verdict != "cannot allocate all claims" {
		t.Errorf("the scheduler %s", verdict)
	}
	t.Log(n.schedulerTimes(t).since(before))
	n.DeletePods(t, small)
	n.checkAligned(t, n.running(t, whole), 8)
}

func (n *node) testScheduler(t *testing.T, gpus, replicas int) {
	namespace, before := n.Namespace(t), n.schedulerTimes(t)
	pods := n.launch(t, namespace, gpus, replicas)
	for _, pod := range pods {
		devices := n.running(t, pod)
		if n.checkAligned(t, devices, gpus); len(devices) != 5*gpus {
			t.Errorf("pod %s has %d devices", pod.Name, len(devices))
		}
	}
	if events := n.Events(t, namespace, ""); strings.Contains(events, "timed out") {
		t.Errorf("the scheduler's filter timed out:\n%s", events)
	}
	t.Log(n.schedulerTimes(t).since(before))
}

// migrated returns the claims that `fabricwire migrate` makes of a pod with a whole p5's EFAs.
func (n *node) migrated(t *testing.T, flags ...string) []*resourcev1.ResourceClaim {
	t.Helper()
	const pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec: {containers: [{name: c, image: i, resources: {limits: {vpc.amazonaws.com/efa: 32}}}]}\n"
	manifest, err := n.Try(t, pod, n.Kit.Fabricwire, append([]string{"migrate", "-"}, flags...)...)
	testkit.Must(t, err)
	return claimsOf(t, manifest, podsIn(t, manifest)[0])
}

func (n *node) testMigratedWholeNode(t *testing.T) {
	claims := n.stored(t, n.migrated(t, "--node", lab.NodeName)...)
	all := n.allocate(t, claims)
	if len(all) != 32 {
		t.Fatalf("the pod gets %d cards", len(all))
	}
	if n.allocate(t, claims, all[31:]) != nil {
		t.Error("it fits where a card is taken")
	}
}

func (n *node) testMigrated(t *testing.T) {
	for file, c := range map[string]struct {
		flags      []string
		gpus, efas int
	}{
		"job.yaml":        {[]string{"--drop-privileges", "--simulate", "p4d.24xlarge"}, 0, 4},
		"list.json":       {nil, 0, 2},
		"deployment.yaml": {[]string{"--align", "--node", lab.NodeName}, 2, 8},
	} {
		t.Run(file, func(t *testing.T) {
			t.Parallel()
			original, err := os.ReadFile(filepath.Join(n.Kit.Repository, "test", "align", "testdata", file))
			testkit.Must(t, err)
			converted, err := n.Try(t, string(original), n.Kit.Fabricwire, append([]string{"migrate", "-"}, c.flags...)...)
			testkit.Must(t, err)
			// The namespace is restricted, so the pod starts only without its hostPath and privileges.
			namespace := n.Namespace(t)
			n.Apply(t, namespace, strings.NewReplacer("${EFA_PER_NODE}", fmt.Sprint(c.efas), "$IMAGE", lab.WorkloadImage).Replace(converted))
			t.Cleanup(func() { n.Kubectl(t, "delete", "--namespace", namespace, "jobs,deployments", "--all", "--wait=false") })
			var pod *corev1.Pod
			n.WaitFor(t, "the workload's pod", func() error {
				list, err := n.Client.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{})
				if err != nil || len(list.Items) == 0 {
					return errors.Join(err, errors.New("there is none"))
				}
				pod = &list.Items[0]
				return nil
			})
			devices := n.running(t, pod)
			if len(devices) != c.gpus+c.efas {
				t.Errorf("the pod has %v", devices)
			}
			if c.gpus > 0 {
				n.checkAligned(t, devices, c.gpus)
			}
		})
	}
}
