package readiness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

func (c cluster) pluginCannotStart(t *testing.T) {
	security := func(level string) {
		c.Kubectl(t, "label", "--overwrite", "namespace", lab.DriverNamespace, "pod-security.kubernetes.io/enforce="+level)
	}
	security("baseline")
	c.Kubectl(t, "label", "node", lab.NodeName, computeType+"-")
	c.waitNotReady(t, lab.NodeName, "PluginMissing", "cannot create pods: forbidden: violates PodSecurity", "hostPath")

	for i, fault := range []struct{ values, says string }{
		{"paths: {sys: /no/such/sys}", "/no/such/sys is not a directory"},
		{"node: {securityContext: {runAsNonRoot: true, runAsUser: 0}}", "runAsUser breaks non-root policy"},
		{"node: {securityContext: {runAsUser: 1000, capabilities: {drop: [ALL]}}}", "permission denied"},
	} {
		testkit.Must(t, c.Helm(t, []string{values, fault.values}))
		if i == 0 {
			security("privileged")
		}
		c.waitNotReady(t, lab.NodeName, "PluginFailing", fault.says)
	}
	c.WaitForEvent(t, metav1.NamespaceDefault, lab.NodeName, "FabricNotReady: PluginFailing")
	if !tainted(c.node(t, lab.NodeName)) {
		t.Error("the node was opened")
	}
}

const (
	cloudInitLog     = "/var/log/cloud-init-output.log"
	secret           = "hunter2"
	installerStarted = "+ export TOKEN=" + secret + "\n= Starting Amazon Elastic Fabric Adapter Installation Script =\n"
)

const installerLog = installerStarted + `	installing package efa-2.1.1-1.amzn2.x86_64 needs 7MB on the / filesystem
  At least 7MB more space needed on the / filesystem.
Error: failed to install EFA packages, exiting
`

func (c cluster) installerFailed(t *testing.T) {
	// No count is known for this type, so max must come from the functions on the bus.
	c.Kubectl(t, "label", "--overwrite", "node", lab.NodeName, corev1.LabelInstanceTypeStable+"=p99.48xlarge")
	defer c.Kubectl(t, "label", "--overwrite", "node", lab.NodeName, corev1.LabelInstanceTypeStable+"="+machine)
	if _, err := os.Stat(cloudInitLog); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the earlier plugin pods have made %s on a host that lacked it (%v)", cloudInitLog, err)
	}
	testkit.Must(t, os.WriteFile(cloudInitLog, []byte(installerStarted), 0o600))
	for _, nic := range nics(t) {
		testkit.Must(t, simulate.Remove(lab.HardwareRoot, nic),
			os.Remove(filepath.Join(lab.HardwareRoot, "sys/bus/pci/devices", nic.Address, "driver")))
	}
	// This securityContext is the one under which other plugins cannot start.
	testkit.Must(t, c.Helm(t, []string{values, "node: {securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false, runAsUser: 1000}}"}))
	// The installer fails only once the pod is there.
	c.WaitForLine(t, func() string {
		testkit.Must(t, os.Chtimes(cloudInitLog, time.Time{}, time.Now()))
		log, _ := c.Try(t, "", "sh", "-c", "cat /var/log/pods/"+lab.DriverNamespace+"_*/views/*.log")
		return log
	}, "waiting for the EFA installer")
	testkit.Must(t, os.WriteFile(cloudInitLog, []byte(installerLog), 0o600))
	c.checkDriverSeesNoSecret(t)
	cause := []string{"efa-installer-failed", "the disk was full", "driver-not-bound"}
	c.waitNotReady(t, lab.NodeName, "EFAInstallerFailed", cause...)

	// The pod with no claim is the job that would run over TCP.
	namespace := c.Namespace(t)
	job, plain := c.job(t, namespace, "job", 0), lab.Pod(namespace, "plain")
	c.Create(t, plain)
	testkit.Must(t, contains(c.WaitUnschedulable(t, plain), "untolerated taint"))
	c.waitExplained(t, job, "is closed by the taint "+gateTaint, "the disk was full")

	plugins := t.TempDir()
	testkit.Must(t, os.Symlink(c.Kit.Fabricwire, filepath.Join(plugins, "kubectl-fabricwire")))
	t.Setenv("PATH", plugins+":"+os.Getenv("PATH"))
	table, err := c.Try(t, "", "kubectl", "fabricwire")
	t.Log(table)
	testkit.Must(t, contains(table, cause...), contains(strings.Join(strings.Fields(table), " "), "lab-node NotReady,Tainted 4 4 0 0"),
		contains(fmt.Sprint(err), "exit status 1"))
	findings, _ := c.Exec(t, c.WaitForDriver(t), lab.DriverContainer, "fabricwire", "doctor")
	testkit.Must(t, contains(findings, cause...))

	last := len(nics(t)) - 1
	for _, nic := range nics(t)[:last] {
		testkit.Must(t, simulate.Add(lab.HardwareRoot, nic))
	}
	c.waitNotReady(t, lab.NodeName, "DriverNotBound", "3 healthy devices, 4 expected", nics(t)[last].Address)
	if !tainted(c.node(t, lab.NodeName)) {
		t.Fatal("the node was opened with 3 of its 4 devices")
	}
	testkit.Must(t, simulate.Add(lab.HardwareRoot, nics(t)[last]))
	c.waitOpen(t, lab.NodeName)
	if nodes := c.View(t, job, "main").Nodes; len(nodes) != 4 {
		t.Errorf("the job has %v", nodes)
	}
	c.WaitForPhase(t, plain, corev1.PodRunning)
	c.WaitForEvent(t, metav1.NamespaceDefault, lab.NodeName, "FabricTaintRemoved")
	c.WaitForEvent(t, metav1.NamespaceDefault, lab.NodeName, "Repaired", "the EFA installer failed")
	c.WaitFor(t, "the cause to go", func() error {
		row := c.row(t, lab.NodeName)
		return contains(fmt.Sprintf("%s %d %q %s.", row.State, *row.Allocated, row.Cause, condition(c.node(t, lab.NodeName)).Message),
			`Ready 4 "" 4 healthy devices, 4 expected.`)
	})
}

// checkDriverSeesNoSecret looks through the driver's own root.
func (c cluster) checkDriverSeesNoSecret(t *testing.T) {
	host := fmt.Sprintf("/proc/%v/root/host", c.PID(t, c.WaitForDriver(t), lab.DriverContainer))
	testkit.Must(t, os.WriteFile("/dev/shm/segment", []byte(secret), 0o600))
	seen := c.Command(t, "find", host+"/etc", host+"/var", host+"/dev/shm", "-type", "f", "-printf", "%P\\n", "-exec", "cat", "{}", ";")
	testkit.Must(t, contains(seen, "containerd/config.toml", "failed to install EFA"))
	if strings.Contains(seen, secret) || strings.Contains(seen, "passwd") {
		t.Errorf("the driver sees:\n%s", seen)
	}
}

// startStrayPlugin runs a plugin whose kubelet directory no kubelet uses, and returns the check for it.
func (c cluster) startStrayPlugin(t *testing.T) func(*testing.T) {
	const name, dir = "stray", "/run/stray"
	c.Create(t, fakeNode(name, "4"))
	testkit.Must(t, os.MkdirAll(dir+"/plugins_registry", 0o755), os.MkdirAll(dir+"/device-plugins", 0o755))
	c.Spawn(t, name, c.Kit.Fabricwire, "node", "--node-name", name, "--simulate", machine,
		"--api=dra", "--kubelet-dir", dir, "--device-plugin-dir", dir+"/device-plugins", "--cdi-dir", dir+"/cdi", "--nri-socket=")
	return func(t *testing.T) {
		c.waitNotReady(t, name, "KubeletNotRegistered", "the kubelet never connected at "+dir)
	}
}

func (c cluster) pendingPods(t *testing.T) {
	namespace := c.Namespace(t)
	holder := c.job(t, namespace, "holder", 3)
	c.WaitForPhase(t, holder, corev1.PodRunning)
	if out, failed := c.status(t, "--pod", holder.Name, "-n", namespace); failed || contains(out, "is Running on node lab-node") != nil {
		t.Errorf("for a running pod, status failed (%t) or said: %s", failed, out)
	}
	second, typo, wrong := c.job(t, namespace, "second", 2), lab.Pod(namespace, "typo", "typo"), lab.Pod(namespace, "wrong", "wrong")
	c.Create(t, lab.Claim(namespace, "typo", lab.Request("efa", "efa.fabricwire.com", 1)), typo,
		lab.Claim(namespace, "wrong", lab.Request("rdma", lab.RDMAClass, 1)), wrong)
	c.waitExplained(t, second, "lab-node has 1 free of the 2 needed", "held by "+namespace+"/holder", "The scheduler says")
	c.waitExplained(t, typo, "DeviceClass efa.fabricwire.com, which does not exist")
	c.waitExplained(t, wrong, "lab-node has no device of rdma.fabricwire.io")
}
