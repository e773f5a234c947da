package limits

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

const (
	gpuDriver   = "gpu.nvidia.com"
	gpuResource = "nvidia.com/gpu"
)

// hardware returns the machine, and its GPUs in the order of their addresses.
func hardware(t *testing.T) (simulate.Machine, []simulate.Function) {
	t.Helper()
	p5, err := simulate.Lookup(machine)
	testkit.Must(t, err)
	gpus := slices.DeleteFunc(slices.Clone(p5.Others), func(f simulate.Function) bool { return f.Driver != "nvidia" })
	slices.SortFunc(gpus, func(a, b simulate.Function) int { return strings.Compare(a.Address, b.Address) })
	if len(gpus) != 8 {
		t.Fatalf("the machine has %d GPUs", len(gpus))
	}
	return p5, gpus
}

// withGPUs uses the first node, whose kubelet can reach a driver in this process.
func (c cluster) withGPUs(t *testing.T) {
	n := c.Node(t, lab.NodeName)
	driver := c.startGPUDriver(t)
	ns := c.Namespace(t)
	runs := func(pod *corev1.Pod) {
		t.Helper()
		c.Create(t, n.Select(pod))
		c.Cards(t, pod, cards)
		if got := driver.preparedFor(pod); got != 8 {
			t.Errorf("the kubelet had %d GPUs prepared for %s, want 8", got, pod.Name)
		}
		// The pod's claim is another driver's, so it must not cost the node its limits.
		n.WaitForOffer(t, servingLimits)
		c.DeletePods(t, pod)
	}

	claiming := lab.Pod(ns, "claiming", "gpus")
	claiming.Spec.Containers[0].Resources.Limits = corev1.ResourceList{lab.EFAResource: resource.MustParse("32")}
	c.Create(t, lab.Claim(ns, "gpus", lab.Request("gpu", gpuDriver, 8)))
	runs(claiming)

	// Kubernetes 1.34 serves no extended resource through DRA by default.
	if c.Options.Kubernetes != "1.34" {
		extended := lab.LimitPod(ns, "extended", cards)
		extended.Spec.Containers[0].Resources.Limits[gpuResource] = resource.MustParse("8")
		runs(extended)
	}
}

func (c cluster) wholeGroups(t *testing.T, n *lab.Node) {
	p5, gpus := hardware(t)
	root := func(f simulate.Function) string { return strings.Split(f.Parent, "/")[0] }
	ns := c.Namespace(t)
	getsGroupOf := func(name string, gpu simulate.Function) *corev1.Pod {
		t.Helper()
		var want []string
		for _, nic := range p5.NICs {
			if root(nic.Function) == root(gpu) {
				want = append(want, fmt.Sprint("/dev/infiniband/uverbs", nic.Verbs))
			}
		}
		slices.Sort(want)
		pod := c.limitOn(t, n, ns, name, 4)
		if got := c.Cards(t, pod, 4); !slices.Equal(got, want) {
			t.Fatalf("%s has %v, want %v, which are beside the GPU at %s", name, got, want, gpu.Address)
		}
		return pod
	}
	var pods []*corev1.Pod
	for i, gpu := range gpus {
		pods = append(pods, getsGroupOf(fmt.Sprint("group-", i), gpu))
	}
	c.DeletePods(t, pods[5], pods[2])
	getsGroupOf("first-gap", gpus[2])
}
