package vm

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/efacard"
)

const (
	efaDriverLink  = "bin/lab/efa-driver"
	libfabric2Link = "bin/lab/libfabric2"
	mpiLink        = "bin/lab/mpi"
)

// EFAOptions describe guests with emulated EFA cards.
type EFAOptions struct {
	// Cards is the number in each guest. The default is 2.
	Cards int
	// Libfabric2 adds that stack to Libfabric1.
	Libfabric2 bool
	// MPI adds Open MPI's mpirun and the program mpi-exchange to each stack.
	MPI bool
}

// Stacks returns those that the guests have.
func (o EFAOptions) Stacks() []Stack {
	if o.Libfabric2 {
		return []Stack{Libfabric1, Libfabric2}
	}
	return []Stack{Libfabric1}
}

func (o EFAOptions) cards() int { return cmp.Or(o.Cards, 2) }

// PrepareEFA is Prepare for guests with EFA cards.
func PrepareEFA(ctx context.Context, opts EFAOptions) error {
	if err := Prepare(ctx); err != nil {
		return err
	}
	parts := map[string]func(context.Context) (string, error){efaDriverLink: buildEFADriver}
	if opts.Libfabric2 {
		parts[libfabric2Link] = fetchLibfabric2
	}
	if opts.MPI {
		parts[mpiLink] = buildExchange
	}
	for name, fetch := range parts {
		dir, err := fetch(ctx)
		if err != nil {
			return err
		}
		if err := linkCached(name, dir); err != nil {
			return err
		}
	}
	return nil
}

// RunEFAGuest gives a test the guest of StartEFAGuest, as lab.Run gives it a cluster.
func RunEFAGuest(t *testing.T, opts EFAOptions, body func(t *testing.T, m *Machine)) {
	t.Helper()
	lab.Enter(t, func(ctx context.Context) (lab.Kit, error) {
		if err := PrepareEFA(ctx, opts); err != nil {
			return lab.Kit{}, err
		}
		return lab.PrepareWithoutCluster(ctx)
	}, func(t *testing.T, kit lab.Kit) { body(t, StartEFAGuest(t, kit, opts)) })
}

// RunEFACluster gives a test a lab with the nodes of StartEFACluster.
func RunEFACluster(t *testing.T, opts EFAOptions, body func(t *testing.T, l *lab.Lab, nodes []*Node)) {
	t.Helper()
	lab.Enter(t, func(ctx context.Context) (lab.Kit, error) {
		if err := PrepareEFA(ctx, opts); err != nil {
			return lab.Kit{}, err
		}
		return lab.Prepare(ctx, Options)
	}, func(t *testing.T, kit lab.Kit) {
		l := lab.Start(t, kit, Options)
		body(t, l, StartEFACluster(t, l, opts))
	})
}

// StartEFAGuest boots one guest with the efa driver loaded, and no Kubernetes. It has each Stack's Root, for Containers,
// with fabricwire on the path there and in the guest itself.
func StartEFAGuest(t lab.T, kit lab.Kit, opts EFAOptions) *Machine {
	t.Helper()
	d := newEFADisk(t, kit, 1)
	const program = "/usr/local/bin/fabricwire"
	d.root.symlink(program, Checkout+"/bin/fabricwire")
	for _, stack := range opts.Stacks() {
		root := &tree{dir: d.root.path(stack.Root())}
		stack.install(t.Context(), root, kit, opts)
		root.create(program, func(path string) error { return os.Link(d.root.path(Checkout+"/bin/fabricwire"), path) })
		testkit.Must(t, root.err, os.Chmod(root.path("/tmp"), os.ModeSticky|0o777))
	}
	m := d.start(t, opts.cards())[0]
	m.Shell(t, "/bin/ip netns add "+PodNetwork+"; /bin/ip -n "+PodNetwork+" link set lo up")
	return m
}

// StartEFACluster boots two nodes for a lab that was started with Options, and waits until they are ready.
// They have the efa driver loaded and each Stack's Image, and all their cards are on one fabric.
func StartEFACluster(t lab.T, l *lab.Lab, opts EFAOptions) []*Node {
	t.Helper()
	d := newEFADisk(t, l.Kit, 2)
	var images []lab.Image
	for _, stack := range opts.Stacks() {
		root := &tree{dir: filepath.Join(d.dir, string(stack))}
		stack.install(t.Context(), root, l.Kit, opts)
		image, err := root.image(stack.Image())
		testkit.Must(t, err)
		images = append(images, image)
	}
	return startNodes(t, l, d, opts.cards(), images...)
}

func newEFADisk(t lab.T, kit lab.Kit, guests link) *disk {
	t.Helper()
	d := newDisk(t, kit, guests)
	installEFADriver(t.Context(), d.root, filepath.Join(kit.Repository, efaDriverLink))
	return d
}

// Drop sets what happens to the packets of all the guest's cards.
func (m *Machine) Drop(loss efacard.Loss) {
	for _, card := range m.EFAs {
		card.Drop(loss)
	}
}

// HeldBy returns the Names of the node's EFAs whose device nodes are in a running pod's container "main".
func (n *Node) HeldBy(t lab.T, pod *corev1.Pod) (names []string) {
	t.Helper()
	visible, err := n.lab.Exec(t, pod, "main", "ls", "/dev/infiniband")
	testkit.Must(t, err)
	for _, card := range n.EFAs {
		if slices.Contains(strings.Fields(visible), n.Shell(t, "ls "+card.Sysfs()+"/infiniband_verbs")) {
			names = append(names, card.Name())
		}
	}
	return names
}

// EFA is an emulated card in a guest. The embedded Card has its faults.
type EFA struct {
	*efacard.Card
	machine *Machine
}

// Name is the device's name in the ResourceSlice.
func (e *EFA) Name() string {
	return "pci-" + strings.NewReplacer(":", "-", ".", "-").Replace(e.Address())
}

// Sysfs is the guest's directory of the card's PCI function.
func (e *EFA) Sysfs() string { return "/sys/bus/pci/devices/" + e.Address() }

// Unbind takes the card from its driver. It waits until no process has the card open.
func (e *EFA) Unbind(t lab.T) {
	t.Helper()
	e.machine.Shell(t, "echo "+e.Address()+" > /sys/bus/pci/drivers/efa/unbind")
}

// Bind gives the card back to its driver, which resets it. It gets the lowest free name and node.
func (e *EFA) Bind(t lab.T) {
	t.Helper()
	e.machine.Shell(t, "echo "+e.Address()+" > /sys/bus/pci/drivers/efa/bind")
}

// Counter reads one of the port's hw_counters, such as tx_bytes, through the driver. That sends the card a command.
func (e *EFA) Counter(t lab.T, name string) int64 {
	t.Helper()
	value, err := strconv.ParseInt(e.machine.Shell(t, fmt.Sprintf("cat %s/infiniband/*/ports/1/hw_counters/%s", e.Sysfs(), name)), 10, 64)
	testkit.Must(t, err)
	return value
}
