package vm

import (
	"context"
	"fmt"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

const (
	// Image has Debian's verbs programs, the soft-RoCE provider and busybox, and runs as uid 1234.
	Image = "lab.invalid/verbs:lab"
	// ImageArchive is where the guest has it, for `podman load`.
	ImageArchive = "/var/lib/verbs.tar"

	// LoadModules is the script that gives the guest verbs, rdma_cm and soft-RoCE.
	LoadModules = "modprobe -a ib_uverbs rdma_ucm rdma_rxe"
)

// Card is a soft-RoCE device, known by the port from 0 to 7 that it sits on. Its
// verbs name and numbers are those that it gets when it is added.
type Card int

// Add returns the script that creates the device.
func (c Card) Add(name string) string {
	return fmt.Sprintf("rdma link add %s type rxe netdev d%d\n", name, c)
}

// Name is the device's name in the ResourceSlice.
func (c Card) Name() string { return fmt.Sprintf("netdev-d%d", c) }

// Address is the device's IPv4 address, which is GID 1.
func (c Card) Address() string { return fmt.Sprintf("10.1.0.1%d", c) }

// GUID is the node GUID as ibv_devinfo prints it. It comes from the port's MAC address.
func (c Card) GUID() string { return fmt.Sprintf("0000:00ff:fe00:001%d", c) }

// Holder returns a claim for the card and a restricted pod that holds it, both of
// the given name. The pod runs script, whatever its outcome, and then waits.
func (c Card) Holder(namespace, name, script string) (*resourcev1.ResourceClaim, *corev1.Pod) {
	selector := fmt.Sprintf(`device.attributes["fabricwire.io"].netdev == "d%d"`, c)
	pod := lab.Pod(namespace, name, name)
	pod.Spec.Containers[0].Image = Image
	pod.Spec.Containers[0].Command = []string{"sh", "-c", "trap exit TERM\n" + script + "\nsleep inf & wait"}
	return lab.Claim(namespace, name, lab.Request("rdma", lab.RDMAClass, 1, selector)), pod
}

// Exchange runs a server in one holder and its client in another, and returns the
// client's output. The client is repeated until the server listens.
func (n *Node) Exchange(t lab.T, server *corev1.Pod, serve string, client *corev1.Pod, connect string) string {
	t.Helper()
	run := func(pod *corev1.Pod, script string) (string, error) {
		out, err := n.lab.Exec(t, pod, "main", "sh", "-c", script)
		if err != nil {
			err = fmt.Errorf("%w%s", err, out)
		}
		return out, err
	}
	served := make(chan error, 1)
	go func() {
		_, err := run(server, serve)
		served <- err
	}()
	out, err := run(client, fmt.Sprintf(`for try in $(seq 60); do sleep 1; out=$(%s 2>&1) && echo "$out" && exit; done; echo "$out"; false`, connect))
	testkit.Must(t, err)
	testkit.Must(t, <-served)
	return out
}

// verbsImage assembles Image's files in dir.
func verbsImage(ctx context.Context, dir string) (lab.Image, error) {
	root := &tree{dir: dir}
	providers, _ := filepath.Glob(libDir + "/libibverbs/librxe-*.so")
	root.install(ctx, append(providers,
		"ibv_devices", "ibv_devinfo", "ibv_rc_pingpong", "ib_write_bw", "ib_write_lat", "rping", "fi_pingpong",
		libDir+"/libgcc_s.so.1", // loaded by pthread_cancel
	)...)
	root.installBusybox(ctx)
	root.write("/etc/libibverbs.d/rxe.driver", "driver rxe\n", 0o644)
	return root.image(Image)
}
