// Package lab runs a real Kubernetes cluster on simulated RDMA hardware, for the tests and the demo.
//
// It has three layers that can be used apart: Prepare builds the programs, Isolate makes namespaces in
// which they cannot touch the host, and Start runs the cluster wherever it is called. Run does all three for a test.
package lab

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

// Fixed names inside every lab.
const (
	// NodeName and NodeIP are those of the first node, which shares its files and network with the control plane and the test.
	NodeName = "lab-node"
	NodeIP   = "192.0.2.10"
	// HardwareRoot holds the simulated sys and dev. Its dev is also the lab's /dev.
	HardwareRoot = "/run/hardware"
	// Kubeconfig is the administrator's, and what KUBECONFIG is set to.
	Kubeconfig       = stateDir + "/admin.kubeconfig"
	CDIDir           = "/var/run/cdi"
	NRISocket        = "/var/run/nri/nri.sock"
	ContainerdConfig = "/etc/containerd/config.toml"

	stateDir = "/var/lib/lab"
	logDir   = "/var/log/lab"
)

// Options describe a lab. The zero value is the newest Kubernetes and containerd on a simulated p5.48xlarge.
type Options struct {
	// Kubernetes is "1.37" or "1.34".
	Kubernetes string
	// Containerd is "2" or "1.7".
	Containerd string
	// NoCDI and NoNRI turn those features of containerd off.
	NoCDI, NoNRI bool
	// NRITimeout is how long containerd waits for an NRI plugin. The default is far above containerd's own 2 s.
	NRITimeout time.Duration
	// CDIDir is where containerd 2 reads specs, and where the chart is told to write them.
	CDIDir string
	// KubeletDir is the kubelet's root directory.
	KubeletDir string
	// FeatureGates go to every Kubernetes component, as "Name=true".
	FeatureGates []string
	// KubeletConfig is YAML whose top-level fields replace those of the lab's KubeletConfiguration.
	KubeletConfig string
	// Machine names the simulated hardware.
	Machine string
	// RealHardware simulates nothing, and gives the driver the real /sys.
	RealHardware bool
	// ControlPlaneOnly leaves out the node. Nodes that a test creates keep the status and taints that it gives them.
	ControlPlaneOnly bool
	// ExternalNode leaves it to the caller to run the node elsewhere, from ExportNode.
	ExternalNode bool
	// PastRelease is also built, for InstallPastRelease.
	PastRelease PastRelease
	// HostDirs stay visible even if they are under a directory that the lab hides, such as /opt.
	HostDirs []string
	// Audit makes the API server record what the chart's service accounts ask of it, for Requests.
	Audit bool
	// PriorityAndFairness turns on the API server's default priority limits, from which only the administrator is exempt.
	PriorityAndFairness bool
	// Timeout bounds each single wait.
	Timeout time.Duration
}

func (o Options) withDefaults() Options {
	o.Kubernetes = cmp.Or(o.Kubernetes, "1.37")
	o.Containerd = cmp.Or(o.Containerd, "2")
	o.KubeletDir = cmp.Or(o.KubeletDir, "/var/lib/kubelet")
	o.Machine = cmp.Or(o.Machine, "p5.48xlarge")
	o.Timeout = cmp.Or(o.Timeout, 3*time.Minute)
	o.NRITimeout = cmp.Or(o.NRITimeout, o.Timeout/12)
	o.CDIDir = cmp.Or(o.CDIDir, CDIDir)
	return o
}

// T is the part of testing.TB that the lab uses, so that the demo can use the lab too.
type T interface {
	Context() context.Context
	Cleanup(func())
	Failed() bool
	Fatalf(format string, args ...any)
	Helper()
	Logf(format string, args ...any)
}

// Lab is a running cluster. Its methods end the test when they fail.
type Lab struct {
	Options Options
	Kit     Kit
	// Config and Client are the administrator's.
	Config *rest.Config
	Client kubernetes.Interface

	Etcd, APIServer, Scheduler, ControllerManager *Process
	// Containerd and Kubelet are the first node's.
	Containerd, Kubelet *Process

	dynamic dynamic.Interface
	first   *Node

	mu        sync.Mutex
	processes []*Process
	nodes     []*Node
	// images are those from LoadImage, which a later node gets too.
	images []Image
}

// Start runs a cluster until t ends. It writes to /etc, /run, /var/lib and /var/log and adds addresses to lo,
// so call it only under Isolate or in a virtual machine. State that it finds in /var/lib is used again, as after a reboot.
func Start(t T, kit Kit, opts Options) *Lab {
	t.Helper()
	l := &Lab{Options: opts.withDefaults(), Kit: kit}
	l.first = &Node{Name: NodeName, Address: NodeIP, lab: l, root: "/"}
	l.nodes = []*Node{l.first}
	testkit.Must(t, os.Setenv("PATH", strings.Join(kit.Path, ":")+":"+os.Getenv("PATH")))
	testkit.Must(t, os.Setenv("HOME", stateDir))
	testkit.Must(t, os.Setenv("KUBECONFIG", Kubeconfig))
	t.Cleanup(func() {
		for _, p := range slices.Backward(l.components()) {
			if t.Failed() {
				t.Logf("end of the %s log:\n%s", p.name, tail(p.Log(), 8))
			}
			p.Kill()
		}
	})

	l.Command(t, "ip", "link", "set", "lo", "up")
	// With the service address on lo, pods reach the API server without kube-proxy.
	for _, address := range []string{NodeIP, serviceIP} {
		l.Command(t, "ip", "address", "replace", address+"/32", "dev", "lo")
	}
	l.startAPIServer(t)
	if !opts.ControlPlaneOnly && !opts.ExternalNode {
		if !opts.RealHardware {
			l.SetMachine(t, l.Options.Machine)
		}
		l.first.startContainerd(t)
	}
	l.startControllers(t)
	if !opts.ControlPlaneOnly && !opts.ExternalNode {
		l.first.startKubelet(t)
	}
	l.Containerd, l.Kubelet = l.first.Containerd, l.first.Kubelet
	return l
}

// WaitFor calls check until it returns nil. On a time-out it fails with check's last error.
func (l *Lab) WaitFor(t T, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(l.Options.Timeout)
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, l.Options.Timeout/600) {
		err := check()
		if err == nil {
			return
		}
		for _, p := range l.components() {
			if p.crashed() {
				t.Fatalf("%s exited during the wait for %s:\n%s", p.name, what, tail(p.Log(), 30))
			}
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s: %v", what, err)
		}
		time.Sleep(pause)
	}
}

// Try runs a program on the first node and returns its standard output. The error quotes its standard error.
// kubectl, helm and ctr are on the path.
func (l *Lab) Try(t T, stdin, program string, args ...string) (string, error) {
	// A test's context is already cancelled when its clean-ups run.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), l.Options.Timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin = strings.NewReader(stdin)
	return output(cmd)
}

// Command is Try for a program that must succeed.
func (l *Lab) Command(t T, program string, args ...string) string {
	t.Helper()
	out, err := l.Try(t, "", program, args...)
	if err != nil {
		t.Fatalf("%v%s", err, out)
	}
	return out
}

// Kubectl runs kubectl as the administrator.
func (l *Lab) Kubectl(t T, args ...string) string {
	t.Helper()
	return l.Command(t, "kubectl", args...)
}

// Apply applies YAML documents. Those that name no namespace go into the given one, if any.
func (l *Lab) Apply(t T, namespace, manifest string) {
	t.Helper()
	_, err := l.Try(t, manifest, "kubectl", "apply", "--server-side", "--namespace="+namespace, "--filename=-")
	testkit.Must(t, err)
}

func tail(text string, n int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
