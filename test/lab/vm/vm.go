// Package vm runs the lab's nodes in QEMU, on Debian's kernel with soft-RoCE or emulated EFA cards,
// systemd and an enforcing SELinux policy. The control plane runs natively, in the lab's
// namespaces, since emulation makes everything about ten times slower.
//
// Start gives a lab one node for soft-RoCE, and StartEFACluster two with EFAs.
//
// RunEFAGuest is the cheap way to the real efa driver: one guest and no Kubernetes. A test runs scripts in it as root,
// runs Containers, and injects the faults of package efacard:
//
//	vm.RunEFAGuest(t, vm.EFAOptions{Libfabric2: true}, func(t *testing.T, m *vm.Machine) {
//		server := vm.Container{Stack: vm.Libfabric2, Nodes: []string{"uverbs0"}}
//		client := vm.Container{Stack: vm.Libfabric2, Nodes: []string{"uverbs1"}, Memlock: 8 << 20}
//		m.Shell(t, "echo 64 > /proc/sys/vm/nr_hugepages")
//		m.EFAs[1].Drop(efacard.WithErrors)
//		checked := m.In(t, client, "fabricwire check")
//		_, pinged := m.PingPong(t, server, client, vm.FabricPingPong)
//		if (checked.Status == 0) != (pinged.Status == 0) { … }
//	})
//
// For soft-RoCE beside the EFAs, run LoadModules and a Card's Add. Copy brings files from the host.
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

// DefaultValues are the chart's own, with its controller, but for the periods of Values.
const DefaultValues = Values + "\ncontroller: {enabled: true}"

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
	return linkCached(kernelLink, kernel)
}

// linkCached links a cached directory into the checkout. Inside the lab, apt's lists are hidden and HOME is another,
// so that is the way to find it.
func linkCached(name, dir string) error {
	repository, err := lab.Repository()
	if err != nil {
		return err
	}
	links := &tree{dir: repository}
	links.create(name, func(path string) error {
		// Another lab may be following the link.
		fresh := fmt.Sprint(path, ".", os.Getpid())
		return errors.Join(os.Symlink(dir, fresh), os.Rename(fresh, path))
	})
	return links.err
}

const (
	// Checkout is the guest's directory with bin/fabricwire and deploy/systemd.
	Checkout = "/root/fabricwire"

	kernelLink = "bin/lab/kernel"
)

// Node is one of the lab's nodes, in a virtual machine.
type Node struct {
	*Machine
	lab *lab.Lab
}

// Start boots the node of a lab that was started with Options, with Image and any others, and waits until it
// is ready. No RDMA module is loaded yet.
func Start(t lab.T, l *lab.Lab, others ...lab.Image) *Node {
	t.Helper()
	d := newDisk(t, l.Kit, 1)
	image, err := verbsImage(t.Context(), filepath.Join(d.dir, "image"))
	testkit.Must(t, err)
	archive, err := image.Archive()
	testkit.Must(t, err)
	d.root.write(ImageArchive, string(archive), 0o644)
	return startNodes(t, l, d, 0, append([]lab.Image{image}, others...)...)[0]
}

// startNodes adds Kubernetes and the images to a disk, boots each of its guests with that many cards, and waits for their nodes.
func startNodes(t lab.T, l *lab.Lab, d *disk, cards int, images ...lab.Image) (nodes []*Node) {
	t.Helper()
	ctx := t.Context()
	exports := []lab.Export{l.ExportNode(t, link(0).guest(), images...)}
	for link := link(1); link < d.guests; link++ {
		exports = append(exports, l.ExportAnotherNode(t, exports[0], link.name(), link.guest()))
	}
	installKubernetes(ctx, d.root, l.Kit, exports)
	for i, m := range d.start(t, cards) {
		l.Command(t, "ip", "route", "add", exports[i].PodSubnet, "via", m.link.guest())
		nodes = append(nodes, &Node{Machine: m, lab: l})
	}
	for _, n := range nodes {
		n.awaitKubelet(t)
	}
	return nodes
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
	n.lab.WaitFor(t, n.Name+" to be ready", func() error {
		node, err := n.lab.Client.CoreV1().Nodes().Get(t.Context(), n.Name, metav1.GetOptions{})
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

// installKubernetes copies the nodes that the lab has set up, one for each guest, and makes services of their programs.
func installKubernetes(ctx context.Context, root *tree, kit lab.Kit, nodes []lab.Export) {
	root.install(ctx, "containerd", "containerd-shim-runc-v2", "runc", "kubelet")
	root.copyFS(kit.CNI, os.DirFS(kit.CNI))
	root.create("/", func(dir string) error {
		// Unlike os.CopyFS, this keeps owners and the driver's file capability.
		_, err := run(ctx, "/", "cp", append(append([]string{"--archive", "--parents"}, nodes[0].Paths...), dir)...)
		return err
	})
	root.create(lab.ContainerdConfig, func(path string) error {
		config, err := os.ReadFile(path)
		const table = "[plugins.\"io.containerd.cri.v1.runtime\"]\n"
		return errors.Join(err, os.WriteFile(path, []byte(strings.Replace(string(config), table, table+"enable_selinux = true\n", 1)), 0o644))
	})
	for i, node := range nodes {
		own := link(i).ownFiles()
		if node.Own != "" {
			root.copyFS(own, os.DirFS(node.Own))
		}
		for _, command := range [][]string{node.Containerd, append(node.Kubelet, "--housekeeping-interval=1h", "--v=0")} {
			name := command[0]
			root.write(own+"/etc/systemd/system/"+name+".service", fmt.Sprintf(serviceUnit, strings.Join(command, " "), name), 0o644)
		}
	}
	root.enable("containerd.service")
	root.enable("kubelet.service")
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
