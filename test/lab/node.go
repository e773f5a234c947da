package lab

import (
	"bytes"
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"text/template"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab/probe"
)

//go:embed config
var configFiles embed.FS

const cniConfigDir = stateDir + "/cni"

// Node is a kubelet with its containerd and its hardware.
type Node struct {
	Name, Address       string
	Containerd, Kubelet *Process

	lab *Lab
	// number is 0 for the first node. It picks the address and the pods' subnet.
	number int
	// root is where the lab sees the node's own directories.
	root string
	// enter is the command that runs its arguments on the node. The first node needs none.
	enter []string
}

// Nodes returns the first node, then those from AddNode.
func (l *Lab) Nodes() []*Node {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.nodes)
}

// Node returns the node of that name.
func (l *Lab) Node(t T, name string) *Node {
	t.Helper()
	nodes := l.Nodes()
	i := slices.IndexFunc(nodes, func(n *Node) bool { return n.Name == name })
	if i < 0 {
		t.Fatalf("the lab runs no node %q", name)
	}
	return nodes[i]
}

// Path returns where the test finds one of the node's files, such as HardwareRoot or CDIDir.
// Mounts that the node has made below that path do not show there.
func (n *Node) Path(path string) string {
	if rest, ok := strings.CutPrefix(path, "/var/run/"); ok {
		path = "/run/" + rest
	}
	return filepath.Join(n.root, path)
}

// Try is the lab's Try on this node.
func (n *Node) Try(t T, stdin string, command ...string) (string, error) {
	command = slices.Concat(n.enter, command)
	return n.lab.Try(t, stdin, command[0], command[1:]...)
}

// Command is Try for a program that must succeed.
func (n *Node) Command(t T, command ...string) string {
	t.Helper()
	command = slices.Concat(n.enter, command)
	return n.lab.Command(t, command[0], command[1:]...)
}

func (n *Node) podSubnet() string { return fmt.Sprintf("10.244.%d.0/24", n.number) }

// writeConfig renders one of the files in config.
func (n *Node) writeConfig(t T, name, path string) {
	t.Helper()
	l := n.lab
	source, err := template.ParseFS(configFiles, "config/"+name)
	testkit.Must(t, err)
	var content bytes.Buffer
	testkit.Must(t, source.Execute(&content, struct {
		Options
		Sandbox, CNI, CNIConfig, PodSubnet string
	}{l.Options, sandboxImage, l.Kit.CNI, cniConfigDir, n.podSubnet()}))
	testkit.Must(t, writeFile(n.Path(path), content.Bytes()))
}

// startContainerd also gives it the standard images.
func (n *Node) startContainerd(t T) {
	t.Helper()
	n.writeConfig(t, "cni.conflist", cniConfigDir+"/lab.conflist")
	n.configureContainerd(t)
	n.Containerd = n.startComponent(t, func() error {
		_, err := n.Try(t, "", "ctr", "version")
		return err
	}, "containerd", "--config="+ContainerdConfig)
	n.Containerd.awaitReady(t)
	n.loadStandardImages(t)
}

// SetNRI restarts each node's containerd with NRI on or off.
func (l *Lab) SetNRI(t T, on bool) {
	t.Helper()
	l.Options.NoNRI = !on
	l.reconfigureContainerd(t)
}

// SetCDI restarts each node's containerd with CDI on or off.
func (l *Lab) SetCDI(t T, on bool) {
	t.Helper()
	l.Options.NoCDI = !on
	l.reconfigureContainerd(t)
}

func (l *Lab) reconfigureContainerd(t T) {
	t.Helper()
	for _, n := range l.Nodes() {
		n.configureContainerd(t)
		n.Containerd.Restart(t)
	}
}

func (n *Node) configureContainerd(t T) {
	t.Helper()
	opts := n.lab.Options
	if opts.NoCDI && opts.Containerd != "1.7" {
		t.Fatalf("containerd 2.4 cannot turn CDI off; use 1.7")
	}
	n.writeConfig(t, "containerd-"+opts.Containerd+".toml", ContainerdConfig)
}

func (n *Node) startKubelet(t T) {
	t.Helper()
	n.Kubelet = n.startComponent(t, n.ready, n.configureKubelet(t, n.Address)...)
	n.Kubelet.awaitReady(t)
}

// configureKubelet writes the kubelet's configuration and returns its command.
func (n *Node) configureKubelet(t T, address string) []string {
	t.Helper()
	l := n.lab
	const config = stateDir + "/kubelet.yaml"
	// A drop-in directory will not do: the kubelet turns empty lists back into their defaults when it merges one.
	base, err := configFiles.ReadFile("config/kubelet.yaml")
	testkit.Must(t, err)
	var fields map[string]json.RawMessage
	testkit.Must(t, yaml.Unmarshal(append(base, l.Options.KubeletConfig...), &fields))
	merged, err := yaml.Marshal(fields)
	testkit.Must(t, err)
	testkit.Must(t, writeFile(n.Path(config), merged))
	// The first gate makes the kubelet carry on when it may not raise its own limits.
	gates := []string{"KubeletInUserNamespace=true"}
	if l.Options.Kubernetes == "1.34" {
		gates = append(gates, "KubeletCrashLoopBackOffMax=true")
	}
	return []string{
		"kubelet", l.featureGates(gates...), "--v=2",
		"--config=" + config, "--kubeconfig=" + kubeletKubeconfig, "--root-dir=" + l.Options.KubeletDir,
		"--hostname-override=" + n.Name, "--node-ip=" + address, "--tls-cert-file=" + certFile, "--tls-private-key-file=" + keyFile,
	}
}

func (n *Node) ready() error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	// After a restart, the Node still has the condition that the last kubelet gave it.
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+n.Address+":10248/healthz", nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	node, err := n.lab.Client.CoreV1().Nodes().Get(ctx, n.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue {
			return nil
		}
	}
	return fmt.Errorf("the node is not ready: %v", node.Status.Conditions)
}

// MemlockCeiling returns the highest RLIMIT_MEMLOCK that the lab's runtime can set. Without
// CAP_SYS_RESOURCE, as in many containers, that is the hard limit which it has inherited.
func MemlockCeiling(t T) uint64 {
	t.Helper()
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	testkit.Must(t, unix.Capget(&header, &sets[0]))
	if sets[0].Effective&(1<<unix.CAP_SYS_RESOURCE) != 0 {
		return probe.Unlimited
	}
	var limit unix.Rlimit
	testkit.Must(t, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit))
	return limit.Max
}
