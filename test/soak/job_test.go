package soak_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/test/lab"
)

// podClaim is every pod's name for its claim.
const podClaim = "efa"

// job is one claim and the pods that use it.
type job struct {
	name     string
	requests []resourcev1.DeviceRequest
	// template is true if the claim is made for the pod, and false if the pods name it.
	template bool
	pods     []*corev1.Pod
	// stay is how long the pods run. restart has a container killed after that.
	stay    time.Duration
	restart bool
}

func (j *job) devices() (count int) {
	for _, r := range j.requests {
		count += int(r.Exactly.Count)
	}
	return count
}

// newJob depends on nothing but its arguments, so a seed gives the same jobs however they interleave.
func newJob(namespace string, seed uint64, number, maxDevices int) *job {
	random := rand.New(rand.NewPCG(seed, uint64(number)))
	sizes := []int{1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 2, 3, 4, 4, 8}
	size := sizes[random.IntN(len(sizes))]
	if random.IntN(150) == 0 {
		size = maxDevices
	}
	j := &job{
		name:     fmt.Sprint("job-", number),
		requests: []resourcev1.DeviceRequest{lab.Request("first", lab.EFAClass, int64(min(size, maxDevices)))},
		template: random.IntN(2) == 0,
		stay:     time.Duration(random.Int64N(int64(time.Second))),
		restart:  random.IntN(6) == 0,
	}
	pod := lab.Pod(namespace, j.name, podClaim)
	// A network of its own doubles what a pod costs, and the driver plays no part in it.
	pod.Spec.HostNetwork = random.IntN(8) > 0
	pod.Spec.Containers = []corev1.Container{lab.Container("main", podClaim)}
	j.pods = []*corev1.Pod{pod}
	// The shapes take turns, so that a short run has them all.
	switch number % 12 {
	case 1:
		pod.Spec.InitContainers = []corev1.Container{lab.Container("init", podClaim)}
		pod.Spec.InitContainers[0].Command = []string{"sleep", "1"}
	case 3:
		pod.Spec.Containers = append(pod.Spec.Containers, lab.Container("sidecar"))
	case 5:
		j.requests = []resourcev1.DeviceRequest{lab.Request("first", lab.EFAClass, 1), lab.Request("second", lab.EFAClass, 1)}
		pod.Spec.Containers = append(pod.Spec.Containers, lab.Container("second", podClaim))
		pod.Spec.Containers[0].Resources.Claims[0].Request = "first"
		pod.Spec.Containers[1].Resources.Claims[0].Request = "second"
	case 7, 11:
		j.template, j.pods = false, append(j.pods, pod.DeepCopy())
		j.pods[1].Name += "-joiner"
	}
	for _, pod := range j.pods {
		pod.Spec.ResourceClaims[0].ResourceClaimName = &j.name
		if j.template {
			pod.Spec.ResourceClaims[0] = corev1.PodResourceClaim{Name: podClaim, ResourceClaimTemplateName: &j.name}
		}
	}
	return j
}

func (j *job) claim() *resourcev1.ResourceClaim {
	return lab.Claim(j.pods[0].Namespace, j.name, j.requests...)
}

func (j *job) claimTemplate() *resourcev1.ResourceClaimTemplate {
	return &resourcev1.ResourceClaimTemplate{
		ObjectMeta: metav1.ObjectMeta{Namespace: j.pods[0].Namespace, Name: j.name},
		Spec:       resourcev1.ResourceClaimTemplateSpec{Spec: j.claim().Spec},
	}
}

func containersOf(pod *corev1.Pod) []corev1.Container {
	return slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
}

func allotmentOf(c corev1.Container, claim *resourcev1.ResourceClaim) (a allotment) {
	for _, use := range c.Resources.Claims {
		a.claim = "claim " + claim.Name
		for _, result := range claim.Status.Allocation.Devices.Results {
			if use.Request == "" || use.Request == result.Request {
				a.cards = append(a.cards, result.Device)
			}
		}
	}
	return a
}
