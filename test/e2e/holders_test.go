package e2e_test

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

type subtests map[string]func(*testing.T)

func (s subtests) inParallel(t *testing.T) {
	for _, name := range slices.Sorted(maps.Keys(s)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s[name](t)
		})
	}
}

// holders is what must hold in every mode of injection.
func (c *cluster) holders(t *testing.T) {
	subtests{
		"only the container that names the claim gets anything": c.onlyHoldersGetDevices,
		"each container gets its own request and its metadata":  c.containerPerRequest,
		"an init container":     c.initContainer,
		"a hostNetwork pod":     c.hostNetwork,
		"two pods on one claim": c.sharedClaim,
	}.inParallel(t)
}

func (c *cluster) onlyHoldersGetDevices(t *testing.T) {
	ns := c.quietNamespace(t)
	wishes := []corev1.EnvVar{{Name: "FABRICWIRE_DEVICES", Value: "all"}, {Name: "NVIDIA_VISIBLE_DEVICES", Value: "all"}}
	holder := lab.Pod(ns, "holder", "holder")
	holder.Spec.Containers = append(holder.Spec.Containers, lab.Container("sidecar"))
	holder.Spec.Containers[1].Env = wishes
	holder.Annotations = map[string]string{"fabricwire.io/memlock": "unlimited", "cdi.k8s.io/fabricwire": "fabricwire.io/device=all"}
	c.Create(t, efas(ns, "holder", 4), holder)

	want := c.dueTo(t, ns, "holder")
	if len(want.nodes) != 4 {
		t.Fatalf("the claim has %v, want 4 devices", want.nodes)
	}
	view := c.expect(t, holder, "main", want)
	if view.UID == 0 {
		t.Error("the holder runs as root")
	}
	if i := slices.IndexFunc(view.Env, regexp.MustCompile(`^(FI|NCCL)_`).MatchString); i >= 0 {
		t.Errorf("the holder was given %s", view.Env[i])
	}
	c.expect(t, holder, "sidecar", c.nothing())

	uid := c.claimUID(t, ns, "holder")
	cdiName := fmt.Sprintf("fabricwire.io/claim=%s_efa_%s", uid, c.Allocated(t, ns, "holder")[0].Device)
	bystander := lab.Pod(ns, "bystander")
	bystander.Spec.Containers[0].Env = wishes
	bystander.Labels = map[string]string{"io.kubernetes.pod.uid": string(holder.UID), "io.kubernetes.pod.name": holder.Name}
	bystander.Annotations = map[string]string{
		"cdi.k8s.io/fabricwire":         cdiName,
		"cdi-devices.nri.io/pod":        "[" + cdiName + "]",
		"fabricwire.io/memlock":         "3Mi",
		"io.kubernetes.cri.sandbox-uid": string(holder.UID),
	}
	c.Create(t, bystander)
	c.expect(t, bystander, "main", c.nothing())

	if len(c.files(t, uid)) == 0 {
		t.Error("the driver keeps no files for a prepared claim")
	}
	c.DeletePods(t, holder)
	c.waitForFiles(t, uid, nil)
}

func (c *cluster) containerPerRequest(t *testing.T) {
	ns := c.quietNamespace(t)
	template := &resourcev1.ResourceClaimTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "rails"}}
	template.Spec.Spec.Devices.Requests = []resourcev1.DeviceRequest{lab.Request("left", lab.EFAClass, 1), lab.Request("right", lab.EFAClass, 2)}
	pod := lab.Pod(ns, "rails")
	pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "rails", ResourceClaimTemplateName: &template.Name}}
	pod.Spec.Containers = []corev1.Container{lab.Container("left", "rails"), lab.Container("right", "rails")}
	for i := range pod.Spec.Containers {
		pod.Spec.Containers[i].Resources.Claims[0].Request = pod.Spec.Containers[i].Name
	}
	c.Create(t, template, pod)
	claim := *c.WaitForPhase(t, pod, corev1.PodRunning).Status.ResourceClaimStatuses[0].ResourceClaimName

	for _, request := range []string{"left", "right"} {
		c.expect(t, pod, request, c.dueTo(t, ns, claim, request))
		metadata, err := c.Exec(t, pod, request, "sh", "-c", "cat /var/run/kubernetes.io/dra-device-attributes/*/rails/*/*")
		testkit.Must(t, err)
		for _, result := range c.Allocated(t, ns, claim) {
			if strings.Contains(metadata, result.Device) != (result.Request == request) {
				t.Errorf("%s belongs to request %s, and the metadata of container %s is:\n%s", result.Device, result.Request, request, metadata)
			}
		}
	}
}

func (c *cluster) initContainer(t *testing.T) {
	ns := c.quietNamespace(t)
	pod := lab.Pod(ns, "init", "efa")
	pod.Spec.InitContainers = []corev1.Container{lab.Container("init", "efa")}
	pod.Spec.InitContainers[0].Args = []string{"once"}
	pod.Spec.Containers = []corev1.Container{lab.Container("main")}
	c.Create(t, efas(ns, "efa", 1), pod)
	c.expect(t, pod, "init", c.dueTo(t, ns, "efa"))
	c.expect(t, pod, "main", c.nothing())
}

func (c *cluster) hostNetwork(t *testing.T) {
	ns := c.PrivilegedNamespace(t)
	pod := lab.Pod(ns, "host", "host")
	pod.Spec.HostNetwork = true
	c.Create(t, efas(ns, "host", 2), pod)
	c.expectHolder(t, pod)
}

// The kubelet does not call the driver for a pod that joins a prepared claim.
func (c *cluster) sharedClaim(t *testing.T) {
	ns := c.quietNamespace(t)
	first, second := c.hold(t, ns, "shared", 1), lab.Pod(ns, "second", "shared")
	c.expectHolder(t, first)
	c.Create(t, second)
	want := c.dueTo(t, ns, "shared")
	c.expect(t, second, "main", want)

	c.DeletePods(t, first)
	c.RestartContainer(t, second, "main")
	c.expect(t, second, "main", want)
}

func (c *cluster) adminAccess(t *testing.T) {
	ns, nic := c.quietNamespace(t), c.machine.NICs[9]
	c.Kubectl(t, "label", "namespace", ns, resourcev1.DRAAdminNamespaceLabelKey+"=true")
	holder, monitor := c.hold(t, ns, "holder", 1, at(nic)), lab.Pod(ns, "monitor", "monitor")
	c.expectHolder(t, holder)
	claim := efas(ns, "monitor", 1, at(nic))
	claim.Spec.Devices.Requests[0].Exactly.AdminAccess = new(true)
	c.Create(t, claim, monitor)
	c.expectHolder(t, monitor)
}

func (c *cluster) allDevicesInOneClaim(t *testing.T) {
	pod := c.hold(t, c.quietNamespace(t), "all", 0)
	c.expectHolder(t, pod)
	if got := len(c.View(t, pod, "main").Nodes); got != 32 {
		t.Errorf("the pod has %d nodes, want 32", got)
	}
}

func (c *cluster) onePodPerDevice(t *testing.T) {
	ns := c.quietNamespace(t)
	var pods []*corev1.Pod
	for i := range 32 {
		pods = append(pods, c.hold(t, ns, fmt.Sprint("pod-", i), 1))
	}
	c.expectHolder(t, pods...)
	holders := map[string]bool{}
	for _, pod := range pods {
		holders[strings.Join(c.View(t, pod, "main").Paths(), " ")] = true
	}
	if len(holders) != 32 {
		t.Errorf("32 pods have only %d different devices", len(holders))
	}

	late := c.hold(t, ns, "late", 1)
	if reason := c.WaitUnschedulable(t, late); !strings.Contains(reason, "cannot allocate") {
		t.Errorf("the 33rd pod waits because: %s", reason)
	}
	freed := c.dueTo(t, ns, pods[7].Name)
	c.DeletePods(t, pods[7])
	c.expect(t, late, "main", freed)
}

func (c *cluster) forceDeletedPod(t *testing.T) {
	ns, nic := c.Namespace(t), c.machine.NICs[5]
	first := c.hold(t, ns, "first", 1, at(nic))
	c.expectHolder(t, first)
	uid := c.claimUID(t, ns, "first")

	// While its shim is stopped, nothing can end the container.
	shim, err := strconv.Atoi(processStatus(t, c.PID(t, first, "main"))["PPid"])
	testkit.Must(t, err)
	testkit.Must(t, unix.Kill(shim, unix.SIGSTOP))
	resume := sync.OnceFunc(func() { testkit.Must(t, unix.Kill(shim, unix.SIGCONT)) })
	defer resume()
	testkit.Must(t, c.Client.CoreV1().Pods(ns).Delete(t.Context(), first.Name, *metav1.NewDeleteOptions(0)))

	second := c.hold(t, ns, "second", 1, at(nic))
	c.WaitForEvent(t, ns, second.Name, "claim "+ns+"/first", "still holds "+deviceName(nic))
	resume()
	c.waitForFiles(t, uid, nil)
	c.expectHolder(t, second)
}

// processStatus returns the first value of each field in /proc/PID/status.
func processStatus(t *testing.T, pid int) map[string]string {
	t.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	testkit.Must(t, err)
	status := map[string]string{}
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > 1 {
			status[strings.TrimSuffix(fields[0], ":")] = fields[1]
		}
	}
	return status
}
