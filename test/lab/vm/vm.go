// Package vm runs the lab's node in QEMU, on Debian's kernel with soft-RoCE, systemd
// and an enforcing SELinux policy. The control plane runs natively, in the lab's
// namespaces, since emulation makes everything about ten times slower.
package vm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// Options are those of the lab that the virtual machine joins.
var Options = lab.Options{
	ExternalNode: true, RealHardware: true, Timeout: 10 * time.Minute,
	KubeletConfig: "nodeStatusUpdateFrequency: 10s\ncpuManagerReconcilePeriod: 1h\n",
}

// Values are chart values that keep probes from using up the emulated processor.
const Values = "node: {readinessProbe: {periodSeconds: 5}, livenessProbe: {periodSeconds: 120}}"

var debianPackages = []string{
	"qemu-system-x86", "busybox-static", "e2fsprogs", "kmod", "xz-utils", "systemd", "secilc", "iproute2", "mount",
	"ibverbs-utils", "ibverbs-providers", "rdmacm-utils", "perftest", "libfabric-bin", "podman", "crun",
}

// Prepare installs what the guest is made of, and must run before the lab is entered.
func Prepare(ctx context.Context) error {
	if runtime.GOARCH != "amd64" {
		return errors.New("the virtual machine is built from this host's programs, which must be amd64")
	}
	// Debian keeps some of the programs where only root looks for them.
	if err := errors.Join(os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin"), lab.Debian(ctx, debianPackages...)); err != nil {
		return err
	}
	kernel, err := fetchKernel(ctx)
	if err != nil {
		return err
	}
	repository, err := lab.Repository()
	if err != nil {
		return err
	}
	// Inside the lab, apt's lists are hidden and HOME is another, so the way there is a link.
	link := &tree{dir: repository}
	link.create(kernelLink, func(path string) error { return errors.Join(os.RemoveAll(path), os.Symlink(kernel, path)) })
	return link.err
}

const (
	// Checkout is the guest's directory with bin/fabricwire and deploy/systemd.
	Checkout = "/root/fabricwire"

	kernelLink = "bin/lab/kernel"
)

// Node is the lab's node, in a virtual machine.
type Node struct {
	*Machine
	lab *lab.Lab
}

// Start boots the node of a lab that was started with Options, and waits until it
// is ready. No RDMA module is loaded yet.
func Start(t lab.T, l *lab.Lab) *Node {
	t.Helper()
	ctx, dir := t.Context(), filepath.Join(os.TempDir(), "vm")
	kernel := filepath.Join(l.Kit.Repository, kernelLink)
	root := &tree{dir: filepath.Join(dir, "root")}
	installSystem(ctx, root, kernel)
	installCheckout(root, l.Kit)

	image, err := verbsImage(ctx, filepath.Join(dir, "image"))
	testkit.Must(t, err)
	archive, err := image.Archive()
	testkit.Must(t, err)
	root.write(ImageArchive, string(archive), 0o644)
	installKubernetes(ctx, root, l.Kit, l.ExportNode(t, guestAddress, image))
	testkit.Must(t, root.err)

	machine, err := boot(ctx, dir, kernel, root)
	testkit.Must(t, errors.Join(err, os.RemoveAll(root.dir)))
	n := &Node{Machine: machine, lab: l}
	t.Cleanup(func() {
		if t.Failed() {
			n.logState(t)
		}
		n.Stop()
	})
	testkit.Must(t, n.awaitBoot(ctx, ""))
	n.awaitKubelet(t)
	return n
}

// Shell is Run for a script that must succeed within the lab's time-out.
func (n *Node) Shell(t lab.T, script string) string {
	t.Helper()
	out, err := n.Try(t, script)
	testkit.Must(t, err)
	return out
}

// Try is Run within the lab's time-out.
func (n *Node) Try(t lab.T, script string) (string, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), n.lab.Options.Timeout)
	defer cancel()
	return n.Run(ctx, script)
}

// Reboot resets the guest without stopping anything first, runs script early in
// the next boot, and waits for the kubelet. The disk is kept; /run is not.
func (n *Node) Reboot(t lab.T, script string) {
	t.Helper()
	n.Shell(t, "cat > /etc/lab/at-boot.sh <<'END'\n"+script+"\nEND")
	testkit.Must(t, n.reset(t.Context()))
	n.awaitKubelet(t)
}

func (n *Node) awaitKubelet(t lab.T) {
	t.Helper()
	bootID := n.Shell(t, readBootID)
	n.lab.WaitFor(t, "the node to be ready", func() error {
		node, err := n.lab.Client.CoreV1().Nodes().Get(t.Context(), lab.NodeName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, c := range node.Status.Conditions {
			if c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue && node.Status.NodeInfo.BootID == bootID {
				return nil
			}
		}
		return fmt.Errorf("its conditions are %v", node.Status.Conditions)
	})
}

func (n *Node) logState(t lab.T) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	out, err := n.Run(ctx, "dmesg | tail -n 20; journalctl -n 20; tail -n 15 /var/log/*.log /var/log/pods/fabricwire_*/*/*.log | cut -c -400")
	if err != nil {
		console, _ := os.ReadFile(n.console)
		out = fmt.Sprintf("%v\nits console:\n%s", err, console)
	}
	t.Logf("the guest:\n%s", out)
}

// installKubernetes copies the node that the lab has set up, and makes services of its programs.
func installKubernetes(ctx context.Context, root *tree, kit lab.Kit, node lab.Export) {
	root.install(ctx, "containerd", "containerd-shim-runc-v2", "runc", "kubelet")
	root.copyFS(kit.CNI, os.DirFS(kit.CNI))
	root.create("/", func(dir string) error {
		// Unlike os.CopyFS, this keeps owners and the driver's file capability.
		_, err := run(ctx, "/", "cp", append(append([]string{"--archive", "--parents"}, node.Paths...), dir)...)
		return err
	})
	root.create(lab.ContainerdConfig, func(path string) error {
		config, err := os.ReadFile(path)
		const table = "[plugins.\"io.containerd.cri.v1.runtime\"]\n"
		return errors.Join(err, os.WriteFile(path, []byte(strings.Replace(string(config), table, table+"enable_selinux = true\n", 1)), 0o644))
	})
	for _, command := range [][]string{node.Containerd, append(node.Kubelet, "--housekeeping-interval=1h", "--v=0")} {
		name := command[0]
		root.write("/etc/systemd/system/"+name+".service", fmt.Sprintf(serviceUnit, strings.Join(command, " "), name), 0o644)
		root.enable(name + ".service")
	}
}

const serviceUnit = `[Unit]
After=lab-network.service

[Service]
ExecStart=/bin/%s
Environment=GOGC=400
StandardOutput=append:/var/log/%s.log
Restart=always
KillMode=process
Delegate=yes
`

func installCheckout(root *tree, kit lab.Kit) {
	root.mkdir("/usr/local/bin")
	root.copy(Checkout+"/bin/fabricwire", kit.Fabricwire)
	root.copyFS(Checkout+"/deploy/systemd", os.DirFS(filepath.Join(kit.Repository, "deploy", "systemd")))
}

func (t *tree) enable(unit string) {
	t.symlink("/etc/systemd/system/multi-user.target.wants/"+unit, "../"+unit)
}
