package lab

import (
	"bytes"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"text/template"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab/probe"
)

//go:embed config
var configFiles embed.FS

const cniConfigDir = stateDir + "/cni"

// writeConfig renders one of the files in config.
func (l *Lab) writeConfig(t T, name, path string) {
	t.Helper()
	source, err := template.ParseFS(configFiles, "config/"+name)
	testkit.Must(t, err)
	var content bytes.Buffer
	testkit.Must(t, source.Execute(&content, struct {
		Options
		Sandbox, CNI, CNIConfig string
	}{l.Options, sandboxImage, l.Kit.CNI, cniConfigDir}))
	testkit.Must(t, writeFile(path, content.Bytes()))
}

func (l *Lab) startContainerd(t T) {
	t.Helper()
	l.writeConfig(t, "cni.conflist", cniConfigDir+"/lab.conflist")
	l.configureContainerd(t)
	l.Containerd = l.startComponent(t, func() error {
		_, err := l.Try(t, "", "ctr", "version")
		return err
	}, "containerd", "--config="+ContainerdConfig)
	l.Containerd.awaitReady(t)
}

// SetNRI restarts containerd with NRI on or off.
func (l *Lab) SetNRI(t T, on bool) {
	t.Helper()
	l.Options.NoNRI = !on
	l.configureContainerd(t)
	l.Containerd.Restart(t)
}

// SetCDI restarts containerd with CDI on or off.
func (l *Lab) SetCDI(t T, on bool) {
	t.Helper()
	l.Options.NoCDI = !on
	l.configureContainerd(t)
	l.Containerd.Restart(t)
}

func (l *Lab) configureContainerd(t T) {
	t.Helper()
	if l.Options.NoCDI && l.Options.Containerd != "1.7" {
		t.Fatalf("containerd 2.4 cannot turn CDI off; use 1.7")
	}
	l.writeConfig(t, "containerd-"+l.Options.Containerd+".toml", ContainerdConfig)
}

func (l *Lab) startKubelet(t T) {
	t.Helper()
	l.Kubelet = l.startComponent(t, l.nodeReady, l.configureKubelet(t, NodeIP)...)
	l.Kubelet.awaitReady(t)
}

// configureKubelet writes the kubelet's configuration and returns its command.
func (l *Lab) configureKubelet(t T, address string) []string {
	t.Helper()
	const config = stateDir + "/kubelet.yaml"
	// A drop-in directory will not do: the kubelet turns empty lists back into their defaults when it merges one.
	base, err := configFiles.ReadFile("config/kubelet.yaml")
	testkit.Must(t, err)
	var fields map[string]json.RawMessage
	testkit.Must(t, yaml.Unmarshal(append(base, l.Options.KubeletConfig...), &fields))
	merged, err := yaml.Marshal(fields)
	testkit.Must(t, err)
	testkit.Must(t, writeFile(config, merged))
	// The first gate makes the kubelet carry on when it may not raise its own limits.
	gates := []string{"KubeletInUserNamespace=true"}
	if l.Options.Kubernetes == "1.34" {
		gates = append(gates, "KubeletCrashLoopBackOffMax=true")
	}
	return []string{
		"kubelet", l.featureGates(gates...), "--v=2",
		"--config=" + config, "--kubeconfig=" + kubeletKubeconfig, "--root-dir=" + l.Options.KubeletDir,
		"--hostname-override=" + NodeName, "--node-ip=" + address, "--tls-cert-file=" + certFile, "--tls-private-key-file=" + keyFile,
	}
}

func (l *Lab) nodeReady() error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	// After a restart, the Node still has the condition that the last kubelet gave it.
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://127.0.0.1:10248/healthz", nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	node, err := l.Client.CoreV1().Nodes().Get(ctx, NodeName, metav1.GetOptions{})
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

// SetMachine replaces the simulated hardware. With an empty name, the node has no RDMA at all.
func (l *Lab) SetMachine(t T, name string) simulate.Machine {
	t.Helper()
	// sys itself stays, since the driver has it mounted.
	sys := filepath.Join(HardwareRoot, "sys")
	testkit.Must(t, os.MkdirAll(sys, 0o755))
	contents, err := filepath.Glob(sys + "/*")
	neurons, globErr := filepath.Glob(HardwareRoot + "/dev/neuron*")
	testkit.Must(t, errors.Join(err, globErr))
	for _, path := range append(append(contents, neurons...), HardwareRoot+"/dev/infiniband") {
		testkit.Must(t, os.RemoveAll(path))
	}
	if name == "" {
		return simulate.Machine{}
	}
	machine, err := simulate.Lookup(name)
	testkit.Must(t, err)
	testkit.Must(t, machine.Write(HardwareRoot))
	return machine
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
