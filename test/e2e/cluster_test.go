package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/probe"
)

const (
	// memlock is nobody's default, and low enough for a host that cannot raise limits.
	memlock   = 3 << 20
	libraries = "/opt/amazon/efa"
	values    = `
memlock: 3Mi
mountProfiles:
  libraries: {mounts: [{hostPath: /opt/amazon/efa}]}
  scratch: {mounts: [{hostPath: /opt/scratch, containerPath: /scratch, writable: true}]}
deviceClasses:
  efa: {config: {mountProfiles: [libraries]}}
  umad: {enabled: true, namespaces: [default]}
`
)

// cluster is a lab together with what the tests know of its hardware.
type cluster struct {
	*lab.Lab
	machine simulate.Machine
	// inherited is the memlock limit of a container that nothing has adjusted.
	inherited uint64
}

func newCluster(t *testing.T, l *lab.Lab) *cluster {
	t.Helper()
	machine, err := simulate.Lookup(l.Options.Machine)
	testkit.Must(t, err)
	var limit unix.Rlimit
	testkit.Must(t, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit))
	testkit.Must(t, os.MkdirAll(libraries, 0o755))
	testkit.Must(t, os.MkdirAll("/opt/scratch", 0o755))
	return &cluster{Lab: l, machine: machine, inherited: limit.Cur}
}

func (c *cluster) install(t *testing.T, more ...string) {
	t.Helper()
	c.Install(t, append([]string{values}, more...)...)
	c.WaitForDevices(t, len(c.machine.NICs))
}

// quietNamespace is for pods that must start at the first attempt. The kubelet's retries would hide a failed one.
func (c *cluster) quietNamespace(t *testing.T) string {
	t.Helper()
	ns := c.Namespace(t)
	trouble := regexp.MustCompile(`(?m)^(Failed|FailedPrepareDynamicResources|Memlock\w+|DeviceChanged):.*`)
	t.Cleanup(func() {
		for _, event := range trouble.FindAllString(c.Events(t, ns, ""), -1) {
			// The kubelet can learn of a pod before the Node authorizer does.
			if !strings.Contains(event, "no relationship found") {
				t.Errorf("unexpected Event %s", event)
			}
		}
	})
	return ns
}

func efas(namespace, name string, count int64, selectors ...string) *resourcev1.ResourceClaim {
	return lab.Claim(namespace, name, lab.Request("efa", lab.EFAClass, count, selectors...))
}

func at(nic simulate.NIC) string {
	return fmt.Sprintf(`device.attributes["resource.kubernetes.io"].pciBusID == %q`, nic.Address)
}

func deviceName(nic simulate.NIC) string {
	return "pci-" + strings.NewReplacer(":", "-", ".", "-").Replace(nic.Address)
}

// hold creates a pod and a claim of the same name for count EFAs.
func (c *cluster) hold(t *testing.T, namespace, name string, count int64, selectors ...string) *corev1.Pod {
	t.Helper()
	pod := lab.Pod(namespace, name, name)
	c.Create(t, efas(namespace, name, count, selectors...), pod)
	return pod
}

// due is what a container should see.
type due struct {
	nodes     []string
	memlock   uint64
	libraries bool
}

func (c *cluster) nothing() due { return due{memlock: c.inherited} }

// dueTo works out from the scheduler's allocation and the simulated machine what the holder of a claim gets,
// or of just one of its requests.
func (c *cluster) dueTo(t *testing.T, namespace, claim string, request ...string) due {
	t.Helper()
	want := due{memlock: memlock, libraries: true}
	for _, result := range c.Allocated(t, namespace, claim) {
		if request == nil || slices.Contains(request, result.Request) {
			i := slices.IndexFunc(c.machine.NICs, func(nic simulate.NIC) bool { return deviceName(nic) == result.Device })
			want.nodes = append(want.nodes, fmt.Sprint("uverbs", c.machine.NICs[i].Verbs))
		}
	}
	return want
}

// expect checks that a container has the host's nodes of the due names and no others, and the due limit and mount.
func (c *cluster) expect(t *testing.T, pod *corev1.Pod, container string, want due) probe.View {
	t.Helper()
	var nodes []probe.Node
	for _, name := range slices.Sorted(slices.Values(want.nodes)) {
		// Root on the node may open it, so the container must get as far as root does.
		node, err := probe.Examine("/dev/infiniband/" + name)
		testkit.Must(t, err)
		nodes = append(nodes, node)
	}
	view := c.View(t, pod, container)
	if !slices.Equal(view.Nodes, nodes) {
		t.Errorf("%s/%s has nodes %v, want %v", pod.Name, container, view.Nodes, nodes)
	}
	if view.Memlock != want.memlock {
		t.Errorf("%s/%s has memlock %d, want %d", pod.Name, container, view.Memlock, want.memlock)
	}
	if got, want := view.Mounts[libraries], map[bool]string{true: "ro"}[want.libraries]; got != want {
		t.Errorf("%s/%s has %s mounted %q, want %q", pod.Name, container, libraries, got, want)
	}
	return view
}

// expectHolder is expect for a pod from hold.
func (c *cluster) expectHolder(t *testing.T, pods ...*corev1.Pod) {
	t.Helper()
	for _, pod := range pods {
		c.expect(t, pod, "main", c.dueTo(t, pod.Namespace, pod.Name))
	}
}

// expectAfterRestart checks a pod from hold once more, in a new container.
func (c *cluster) expectAfterRestart(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	c.RestartContainer(t, pod, "main")
	c.expectHolder(t, pod)
}

func (c *cluster) claimUID(t *testing.T, namespace, name string) string {
	t.Helper()
	claim, err := c.Client.ResourceV1().ResourceClaims(namespace).Get(t.Context(), name, metav1.GetOptions{})
	testkit.Must(t, err)
	return string(claim.UID)
}

func (c *cluster) stateFile(uid string) string {
	return filepath.Join(c.Options.KubeletDir, "plugins/fabricwire.io/claims", uid+".json")
}

// files returns the state and the CDI specs that the driver keeps for a claim.
func (c *cluster) files(t *testing.T, uid string) []string {
	t.Helper()
	specs, err := filepath.Glob(lab.CDIDir + "/*" + uid + "*")
	testkit.Must(t, err)
	state, err := filepath.Glob(c.stateFile(uid))
	testkit.Must(t, err)
	return append(specs, state...)
}

func (c *cluster) waitForFiles(t *testing.T, uid string, want []string) {
	t.Helper()
	c.WaitFor(t, fmt.Sprintf("the files of claim %s to be %q", uid, want), func() error {
		if got := c.files(t, uid); !slices.Equal(got, want) {
			return fmt.Errorf("they are %q", got)
		}
		return nil
	})
}

func (c *cluster) patchDaemonSet(t *testing.T, patch string) {
	t.Helper()
	_, err := c.Client.AppsV1().DaemonSets(lab.DriverNamespace).Patch(t.Context(), "fabricwire-node", types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	testkit.Must(t, err)
}

// killDriver ends the driver with SIGKILL, and keeps it down until revive is called.
func (c *cluster) killDriver(t *testing.T) (revive func()) {
	t.Helper()
	pod := c.WaitForDriver(t)
	pid := c.PID(t, pod, lab.DriverContainer)
	// Stopped, it cannot act on the kubelet's SIGTERM.
	testkit.Must(t, unix.Kill(pid, unix.SIGSTOP))
	c.patchDaemonSet(t, `{"spec": {"template": {"spec": {"nodeSelector": {"no-such-label": "x"}}}}}`)
	c.WaitForPod(t, pod, "to be deleted", func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	testkit.Must(t, unix.Kill(pid, unix.SIGKILL))
	c.WaitFor(t, "the driver to go", func() error {
		if pods := c.DriverPods(t); len(pods) > 0 {
			return fmt.Errorf("pod %s is left", pods[0].Name)
		}
		return nil
	})
	return func() {
		t.Helper()
		c.patchDaemonSet(t, `{"spec": {"template": {"spec": {"nodeSelector": {"no-such-label": null}}}}}`)
		c.WaitForDriver(t)
	}
}

const (
	registered   = "Registered with the kubelet"
	nriConnected = "Connected to the container runtime"
)

// expectLog runs change, and waits until the driver has logged the message once more than before.
func (c *cluster) expectLog(t *testing.T, message string, change func()) {
	t.Helper()
	before := strings.Count(c.DriverLog(t), message)
	change()
	c.WaitFor(t, "the driver to log "+message, func() error {
		if log := c.DriverLog(t); strings.Count(log, message) <= before {
			return fmt.Errorf("its log is:\n%s", log)
		}
		return nil
	})
}

func (c *cluster) restartDriver(t *testing.T) {
	t.Helper()
	c.RestartContainer(t, c.WaitForDriver(t), lab.DriverContainer)
	c.WaitForLine(t, func() string { return c.DriverLog(t) }, registered)
}
