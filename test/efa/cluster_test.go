package efa_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/efacard"
	"github.com/fabricwire/fabricwire/test/lab/vm"
)

// cluster is two virtual machines with two cards each, as the nodes of a lab.
type cluster struct {
	*lab.Lab
	nodes []*vm.Node
}

const asUID1000 = "node: {securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false, runAsUser: 1000}}"

func TestTwoNodes(t *testing.T) {
	t.Run("cluster", func(t *testing.T) {
		opts := vm.EFAOptions{MPI: true, Libfabric2: lab.Full()}
		vm.RunEFACluster(t, opts, func(t *testing.T, l *lab.Lab, nodes []*vm.Node) { cluster{l, nodes}.run(t) })
	})
	if lab.Full() {
		t.Run("demo", demo)
	}
}

// run shares the boots among steps that each leave all cards free and sound.
func (c cluster) run(t *testing.T) {
	c.Install(t, vm.DefaultValues, asUID1000)
	for _, node := range c.nodes {
		c.waitForBothCards(t, node)
		wantText(t, node.Shell(t, "grep Uid /proc/"+pluginPID(t, node)+"/status"), "\t1000\t1000\t1000\t1000")
	}
	t.Run("verify cordons a card that corrupts data", c.verifyCorruptingCard)
	t.Run("a hung card", func(t *testing.T) { c.hungCard(t, c.nodes[0], c.nodes[0].EFAs[0]) })
	if lab.Full() {
		t.Run("MPI by limit, and status of its pod", func(t *testing.T) { c.bytesMove(t, c.mpi(t, vm.Libfabric1, vm.ByLimit)) })
		t.Run("verify passes a sound cluster on libfabric 2", c.verifySound)
		t.Run("verify finds a closed security group", c.verifyClosedGroup)
		t.Run("verify finds a slow card", c.verifySlowCard)
		t.Run("verify finds a node that is cut off", c.verifyNodeCutOff)
		t.Run("verify cordons a silent card", c.verifySilentCard)
		for _, stack := range []vm.Stack{vm.Libfabric2, vm.Libfabric1} {
			t.Run("the hardware check on "+string(stack), func(t *testing.T) { c.hardwareCheck(t, stack) })
		}
		t.Run("no false alarm", c.noFalseAlarm)
		t.Run("a hung card on the node that was starved", func(t *testing.T) { c.hungCard(t, c.nodes[1], c.nodes[1].EFAs[0]) })
		t.Run("MPI on libfabric 2, and with a node cut off", c.cutOff)
	}
}

// pluginPID tells the node plugin's process from the controller's, which may run on the same node.
func pluginPID(t *testing.T, node *vm.Node) string {
	t.Helper()
	return node.Shell(t, `for pid in $(pidof fabricwire); do
		if [ "$(tr '\0' '\n' < /proc/$pid/cmdline | sed -n 2p)" = node ]; then echo $pid; fi; done | grep .`)
}

func (c cluster) waitForBothCards(t *testing.T, node *vm.Node) {
	t.Helper()
	c.Node(t, node.Name).WaitForOffer(t, lab.Offer{Claims: 2, Limits: 2})
}

func (c cluster) cutOff(t *testing.T) {
	job := c.mpi(t, vm.Libfabric2, vm.ByClaim)
	c.nodes[1].Drop(efacard.WithErrors)
	defer c.nodes[1].Drop(efacard.NoLoss)
	if out, err := job.Run(t, vm.MPIOverEFA); err == nil || strings.Contains(out, "0 of them wrong") {
		t.Errorf("the job went round the cards:\n%s", out)
	}
}

// onEmulatedCards gives step 4's server as long as it needs to listen, and holds step 5 to its prose.
var onEmulatedCards = strings.NewReplacer(
	"& sleep 5", "& until kubectl exec efa-check-0 -c job -- grep -q :B9E8 /proc/net/tcp; do sleep 1; done",
	`"transmit_bytes.*$CARD"`, `"transmit_bytes.*$CARD" | grep -v ' 0$'`,
)

func (c cluster) hardwareCheck(t *testing.T, stack vm.Stack) {
	for _, node := range c.nodes {
		c.waitForBothCards(t, node)
	}
	before := c.received(t)
	c.RunHardwareCheck(t, stack.Image(), onEmulatedCards)
	// Step 4 sends that much each way.
	const least = 10 << 20
	for i, bytes := range c.received(t) {
		if bytes-before[i] < least {
			t.Errorf("the cards of %s received %d bytes, want %d", c.nodes[i].Name, bytes-before[i], least)
		}
	}
}

// received returns the bytes that each node's cards have received so far.
func (c cluster) received(t *testing.T) []int64 {
	bytes := make([]int64, len(c.nodes))
	for i, node := range c.nodes {
		for _, card := range node.EFAs {
			bytes[i] += card.Counter(t, "rx_bytes")
		}
	}
	return bytes
}

// mpi runs a job, and checks that its data went through the one card of each pod.
func (c cluster) mpi(t *testing.T, stack vm.Stack, ask vm.Ask) vm.MPIJob {
	job := vm.StartMPIJob(t, c.Lab, c.Namespace(t), stack, ask)
	var before [][]vm.Traffic
	for _, node := range c.nodes {
		before = append(before, node.Traffic(t))
	}
	out, err := job.Run(t, vm.MPIOverEFA)
	if err != nil {
		t.Fatalf("%v%s", err, out)
	}
	for rank, node := range c.nodes {
		pod := job.Pods[rank]
		wantText(t, out, fmt.Sprintf("rank %d on %s received %d bytes, 0 of them wrong", rank, pod.Name, vm.MPIBytes))
		held := node.HeldBy(t, pod)
		if len(held) != 1 {
			t.Fatalf("%s has the cards %v, want one", pod.Name, held)
		}
		for i, card := range node.Traffic(t) {
			sent, received := card.Sent-before[rank][i].Sent, card.Received-before[rank][i].Received
			if own := card.Device == held[0]; own && min(sent, received) < vm.MPIBytes || !own && sent+received != 0 {
				t.Errorf("%s has %s, and its node's %s sent %d bytes and received %d", pod.Name, held[0], card.Device, sent, received)
			}
		}
		overIP, err := c.Exec(t, pod, "main", "cat", "/sys/class/net/eth0/statistics/rx_bytes")
		testkit.Must(t, err)
		if n, err := strconv.Atoi(strings.TrimSpace(overIP)); err != nil || n >= vm.MPIBytes/10 {
			t.Errorf("%s received %s bytes over IP", pod.Name, overIP)
		}
	}
	return job
}
