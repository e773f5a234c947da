package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

func (c *cluster) expectNoMemlockEvent(t *testing.T, namespace, pod string) {
	t.Helper()
	if events := c.Events(t, namespace, pod); strings.Contains(events, "Memlock") {
		t.Errorf("a holder with its limit was warned:\n%s", events)
	}
}

// withoutNRI takes away each way to a holder's limit in turn: NRI, then the hook as well, and then only the hook.
func (c *cluster) withoutNRI(t *testing.T) {
	ns := c.Namespace(t)
	c.expectLog(t, "Cannot adjust containers", func() { c.SetNRI(t, false) })
	hooked := c.hold(t, ns, "hooked", 2)
	c.expectHolder(t, hooked)
	if lab.Full() {
		t.Run("the hook checks the network in netns mode exclusive", c.exclusiveNetns)
	}

	dir := filepath.Join(c.Options.KubeletDir, "plugins/fabricwire.io")
	testkit.Must(t, unix.Mount(dir, dir, "", unix.MS_BIND, ""), unix.Mount("", dir, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_NOEXEC, ""))
	c.restartDriver(t)
	pod := c.hold(t, ns, "holder", 2)
	short := c.dueTo(t, ns, "holder")
	short.memlock = c.inherited
	c.expect(t, pod, "main", short)
	c.WaitForEvent(t, ns, pod.Name, "MemlockNotRaised", "noexec", "Enable NRI")
	c.WaitForEvent(t, metav1.NamespaceDefault, lab.NodeName, "MemlockNotRaised", "noexec")
	c.expectNoMemlockEvent(t, ns, hooked.Name)

	const gate = "fabricwire-is-not-connected-to-NRI"
	c.expectLog(t, nriConnected, func() { c.SetNRI(t, true) })
	spec := c.files(t, c.claimUID(t, ns, "holder"))[0]
	c.WaitForLine(t, func() string {
		content, _ := os.ReadFile(spec)
		return string(content)
	}, gate)
	c.expectAfterRestart(t, pod)
	revive := c.killDriver(t)
	c.KillContainer(t, pod, "main")
	c.WaitForEvent(t, ns, pod.Name, "Failed", gate)
	testkit.Must(t, unix.Unmount(dir, unix.MNT_DETACH))
	revive()
	c.PID(t, pod, "main")
	c.expectHolder(t, pod)
}

func (c *cluster) exclusiveNetns(t *testing.T) {
	mode := filepath.Join(lab.HardwareRoot, "sys/module/ib_core/parameters/netns_mode")
	testkit.Must(t, os.WriteFile(mode, []byte("N\n"), 0o644))
	defer func() { testkit.Must(t, os.WriteFile(mode, []byte("Y\n"), 0o644)) }()
	c.restartDriver(t)
	ns := c.Namespace(t)
	c.WaitForEvent(t, ns, c.hold(t, ns, "isolated", 1).Name, "Failed", "exclusive", "hostNetwork")
	c.hostNetwork(t)
}

// stockRuntime starts on containerd 1.7 as it comes, with CDI and NRI off. The driver's pod is never replaced.
func (c *cluster) stockRuntime(t *testing.T) {
	node, cards := c.Node(t, lab.NodeName), len(c.machine.NICs)
	closed := func(cause string) {
		t.Helper()
		c.WaitForEvent(t, metav1.NamespaceDefault, lab.NodeName, "CDIDisabled", cause)
		node.WaitForOffer(t, lab.Offer{})
		c.WaitForLine(t, func() string {
			out, _ := c.Try(t, "", c.Kit.Fabricwire, "status", "--all", "--output=json")
			return out
		}, cause)
	}
	c.Install(t, values)
	closed("CDI is off in containerd")
	ns := c.quietNamespace(t)
	pod := c.hold(t, ns, "holder", 2)
	c.WaitUnschedulable(t, pod)

	c.SetCDI(t, true)
	c.expectHolder(t, pod)
	// Its copy of the configuration still says that CDI is off.
	c.restartDriver(t)
	c.expectHolder(t, c.hold(t, ns, "later", 1))
	c.WaitForDevices(t, cards)

	c.SetCDI(t, false)
	closed("has stopped reading CDI specs")
}

// baseSpec is for a runtime that hides the limits of its base spec from NRI.
func (c *cluster) baseSpec(t *testing.T) {
	const file, fixed = "/etc/containerd/base.json", 6 << 20
	var spec oci.Spec
	testkit.Must(t, json.Unmarshal([]byte(c.Command(t, "ctr", "oci", "spec")), &spec))
	spec.Process.Rlimits = []oci.POSIXRlimit{{Type: "RLIMIT_MEMLOCK", Soft: fixed, Hard: fixed}}
	encoded, err := json.Marshal(spec)
	config, configErr := os.ReadFile(lab.ContainerdConfig)
	testkit.Must(t, err, configErr, os.WriteFile(file, encoded, 0o644), os.WriteFile(lab.ContainerdConfig, fmt.Appendf(config, `
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = %q
`, file), 0o644))
	c.Containerd.Restart(t)
	c.install(t, "node: {podAnnotations: {base: spec}}")

	ns := c.quietNamespace(t)
	pod := c.hold(t, ns, "holder", 1)
	want := c.dueTo(t, ns, "holder")
	want.memlock = fixed
	c.expect(t, pod, "main", want)
}

// limitWithoutNRI needs a node that no claim holds.
func (c *cluster) limitWithoutNRI(t *testing.T) {
	c.SetNRI(t, false)
	defer c.SetNRI(t, true)
	ns := c.Namespace(t)
	start := func(name, values string, want uint64) {
		t.Helper()
		c.Install(t, "memlock: 3Mi", values)
		pod := lab.LimitPod(ns, name, 1)
		c.Create(t, pod)
		if view := c.View(t, pod, "main"); len(view.Nodes) != 1 || view.Memlock != want {
			t.Errorf("%s has %v and memlock %d, want a card and %d", name, view.Nodes, view.Memlock, want)
		}
	}
	start("hooked", "memlockHook: true", memlock)
	c.expectNoMemlockEvent(t, ns, "hooked")
	start("short", "memlockHook: false", c.inherited)
	c.WaitForEvent(t, ns, "short", "MemlockNotRaised", "the memlock hook is turned off")
}
