package verify_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/internal/verify/report"
	"github.com/fabricwire/fabricwire/test/lab"
)

const (
	machine = "p4d.24xlarge"
	// namespace and account are those of deploy/verify-role.yaml.
	namespace, account = "fabricwire-verify", "verifier"
	// jobImage runs as root, has no fabricwire, and has fi_pingpong where AWS's installer puts it.
	jobImage = "lab.invalid/job:verify"

	// values show the simulated sysfs to every holder of a card.
	values = `
apiByNodeLabel: true
mountProfiles:
  sysfs:
    mounts:
      - {hostPath: /run/hardware/sys/class, containerPath: /sys/class}
      - {hostPath: /run/hardware/sys/bus, containerPath: /sys/bus}
      - {hostPath: /run/hardware/sys/devices, containerPath: /sys/devices, writable: true}
deviceClasses: {efa: {config: {mountProfiles: [sysfs]}}}
`
	// simulated lets pass what check finds where no driver is behind the cards and no library in the image.
	simulated = "--ignore=node-not-openable,too-few-devices,memlock-low,provider-missing,libfabric-missing"
)

// cluster has two nodes of four cards. The first serves both APIs, and the second only limits.
type cluster struct {
	*lab.Lab
	first, second *lab.Node
	nics          []simulate.NIC
	kubeconfig    string
}

func start(t *testing.T, l *lab.Lab) *cluster {
	t.Helper()
	hardware, err := simulate.Lookup(machine)
	testkit.Must(t, err)
	c := &cluster{Lab: l, first: l.Node(t, lab.NodeName), second: l.AddNode(t, "worker", machine), nics: hardware.NICs}
	c.second.Label(t, "fabricwire.io/api", "device-plugin")
	for _, node := range l.Nodes() {
		for rail := range c.nics {
			c.setFault(t, node, rail, "")
			testkit.Must(t, os.Chmod(c.file(node, rail, "ports/1/hw_counters/rx_bytes"), 0o666))
		}
	}
	files := l.Workload(t).Files
	files["/opt/amazon/efa/bin/fi_pingpong"] = lab.File{Source: filepath.Join(l.Kit.Repository, "test/verify/testdata/fi_pingpong")}
	l.LoadImage(t, lab.Image{Names: []string{jobImage}, Files: files})
	l.Kubectl(t, "apply", "-f", filepath.Join(l.Kit.Repository, "deploy/verify-role.yaml"))
	l.Install(t, lab.DefaultValues(t), values)
	c.kubeconfig = l.KubeconfigFor(t, namespace, account)
	for _, node := range l.Nodes() {
		l.WaitFor(t, "the cards of "+node.Name, func() error { return node.CheckStatus(t, len(c.nics)) })
	}
	return c
}

func (c *cluster) file(node *lab.Node, rail int, name string) string {
	return filepath.Join(node.HardwareRoot(), c.nics[rail].SysPath(), name)
}

func (c *cluster) card(rail int) string {
	return "pci-" + strings.NewReplacer(":", "-", ".", "-").Replace(c.nics[rail].Address)
}

// setFault lasts until the test ends.
func (c *cluster) setFault(t *testing.T, node *lab.Node, rail int, fault string) {
	t.Helper()
	write := func(fault string) { testkit.Must(t, os.WriteFile(c.file(node, rail, "fault"), []byte(fault), 0o644)) }
	write(fault)
	t.Cleanup(func() { write("") })
}

// command is verify with only the rights of the Role.
type command struct {
	*exec.Cmd
	out, progress bytes.Buffer
}

func (c *cluster) begin(t *testing.T, flags ...string) *command {
	t.Helper()
	cmd := &command{Cmd: exec.CommandContext(t.Context(), c.Kit.Fabricwire,
		slices.Concat([]string{"verify", "--kubeconfig", c.kubeconfig, "-n", namespace, "--image", jobImage}, flags)...)}
	cmd.Stdout, cmd.Stderr = &cmd.out, &cmd.progress
	testkit.Must(t, cmd.Start())
	return cmd
}

// finish expects an exit status, and that nothing is left by then.
func (c *cluster) finish(t *testing.T, cmd *command, status int) {
	t.Helper()
	_ = cmd.Wait() // the status tells
	t.Logf("%s%.3000s", &cmd.progress, &cmd.out)
	if got := cmd.ProcessState.ExitCode(); got != status {
		t.Errorf("the exit status is %d, want %d", got, status)
	}
	for line := range strings.Lines(cmd.progress.String()) {
		if !strings.HasPrefix(line, "fabricwire: ") {
			t.Errorf("a library has logged: %s", line)
		}
	}
	if err := c.nothingLeft(t); err != nil {
		t.Error(err)
	}
}

func (c *cluster) nothingLeft(t *testing.T) error {
	if left := c.Kubectl(t, "get", "jobs,pods,resourceclaims", "-n", namespace, "-o", "name"); strings.TrimSpace(left) != "" {
		return fmt.Errorf("these are left:\n%s", left)
	}
	return nil
}

// verify runs the command to its end.
func (c *cluster) verify(t *testing.T, status int, flags ...string) report.Report {
	t.Helper()
	cmd := c.begin(t, append(flags, "-o", "json")...)
	c.finish(t, cmd, status)
	var result report.Report
	testkit.Must(t, json.Unmarshal(cmd.out.Bytes(), &result))
	return result
}

// runningPods waits until both nodes have one.
func (c *cluster) runningPods(t *testing.T) (pods []corev1.Pod) {
	t.Helper()
	c.WaitFor(t, "the test pods", func() error {
		list, err := c.Client.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "status.phase=Running"})
		if pods = list.Items; err == nil && len(pods) != 2 {
			err = fmt.Errorf("%d run", len(pods))
		}
		return err
	})
	return pods
}

// wantCards compares each of a node's cards, by rail, with its cause or else its verdict.
func wantCards(t *testing.T, result report.Report, node *lab.Node, want string) report.Node {
	t.Helper()
	i := slices.IndexFunc(result.Nodes, func(n report.Node) bool { return n.Name == node.Name })
	if i < 0 {
		t.Fatalf("the report lacks %s", node.Name)
	}
	var got []string
	for _, card := range result.Nodes[i].Cards {
		got = append(got, strings.TrimSuffix(string(card.Verdict)+"/"+string(card.Cause), "/"))
	}
	if strings.Join(got, " ") != want {
		t.Errorf("the cards of %s are %q, want %q: %+v", node.Name, got, want, result.Nodes[i])
	}
	return result.Nodes[i]
}

func all(outcome string) string { return strings.TrimSpace(strings.Repeat(outcome+" ", 4)) }

func wantFindings(t *testing.T, result report.Report, codes ...string) {
	t.Helper()
	var got []string
	for _, f := range result.Findings {
		got = append(got, f.Code)
	}
	if !slices.Equal(got, codes) {
		t.Errorf("the findings are %+v, want %q", result.Findings, codes)
	}
}
