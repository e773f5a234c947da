package efa_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/vm"
)

const (
	serverNode, efaNode, roceNode = "uverbs0", "uverbs1", "uverbs2"

	runCheck = "fabricwire check -o json; echo check exits $?;"

	// rcPingPong sends from the address that the job's settings name, as NCCL would.
	rcPingPong = "ibv_rc_pingpong -g ${NCCL_IB_GID_INDEX:-1} -s 65536 -n 2 -c -e"
)

// A trial is a container in which both check and a real program run.
type trial struct {
	name string
	// The container has the EFA or the RoCE device, besides any Nodes here.
	vm.Container
	// code is check's error, or empty if the program works. fixedIn2 says that it does work on libfabric 2, and newIn2 on libfabric 1.
	code             string
	fixedIn2, newIn2 bool
	// only limits it to one stack, and quick has it run without lab.Full too.
	only  vm.Stack
	quick bool
}

func (c trial) wantOn(stack vm.Stack) string {
	if c.fixedIn2 && stack == vm.Libfabric2 || c.newIn2 && stack == vm.Libfabric1 {
		return ""
	}
	return c.code
}

// check shows that check exits 1 exactly where the real programs fail.
func (g guest) check(t *testing.T) {
	const roce = vm.Card(0)
	g.Shell(t, vm.LoadModules+"\n"+roce.Add("rxe0"))
	defer g.Shell(t, "rdma link del rxe0")
	card := g.EFAs[1]
	defer rebind(t, card)
	t.Run("EFA", func(t *testing.T) { g.try(t, efaTrials, efaNode) })
	t.Run("huge pages", func(t *testing.T) {
		defer g.Shell(t, "sysctl -w vm.nr_hugepages=0")
		for _, node := range hugePageTrials {
			g.Shell(t, fmt.Sprintf("sysctl -w vm.nr_hugepages=%d; grep -x %[1]d /proc/sys/vm/nr_hugepages", node.pages))
			g.try(t, node.trials, efaNode)
		}
	})
	if lab.Full() {
		t.Run("Open MPI", g.tryMPI)
		t.Run("a card without RDMA", func(t *testing.T) {
			card.OfferRDMA(false)
			defer card.OfferRDMA(true)
			rebind(t, card)
			g.try(t, []trial{{name: "sound"}, {name: "told to use it", Container: env("FI_EFA_USE_DEVICE_RDMA=1"), code: "harmful-env"}}, efaNode)
		})
	}

	// The driver takes 30 s to give up on a dead card, in which time other cards work.
	card.Hang()
	var waiting sync.WaitGroup
	waiting.Go(func() {
		t.Run("a card that has just died", func(t *testing.T) {
			wantCheck(t, g.In(t, vm.Container{Nodes: []string{efaNode}}, runCheck), "device-unresponsive")
		})
	})
	t.Run("RoCE", func(t *testing.T) { g.try(t, roceTrials, roceNode) })
	waiting.Wait()
	t.Run("a dead card", func(t *testing.T) {
		g.try(t, []trial{{name: "its own", code: "device-unresponsive", quick: true}}, efaNode)
		g.try(t, []trial{{name: "another pod's", Container: vm.Container{Nodes: []string{efaNode}, Setup: claim(serverNode)}, code: "device-unresponsive"}}, serverNode)
	})
}

// rebind resets the card, which also ends a hang.
func rebind(t *testing.T, card *vm.EFA) {
	t.Helper()
	card.Unbind(t)
	card.Bind(t)
}

// try runs each trial as the client of a sound server.
func (g guest) try(t *testing.T, trials []trial, node string) {
	for _, stack := range g.stacks {
		for _, c := range trials {
			if !c.quick && !lab.Full() || c.only != "" && c.only != stack {
				continue
			}
			t.Run(fmt.Sprint(c.name, " on ", stack), func(t *testing.T) {
				server, client, program := vm.Container{Stack: stack, Nodes: []string{serverNode}}, c.Container, vm.FabricPingPong
				// It leaves the node's huge pages to the client.
				server.Setup = noHugePages + noReservations
				if client.Stack = stack; !slices.Contains(client.Denied, node) {
					client.Nodes = append([]string{node}, client.Nodes...)
				}
				if stack == vm.Libfabric1 {
					program += " -S 16384" // One size is quicker, and libfabric 2 cannot be given one.
				}
				if node == roceNode {
					server.Nodes, server.HostNetwork, client.HostNetwork, program = []string{roceNode}, true, true, rcPingPong
				}
				client.Env = append([]string{"CLIENT=1"}, client.Env...)
				served, pinged := g.PingPong(t, server, client, `[ -z "$CLIENT" ] || { `+runCheck+" }; "+program)
				if passed := wantCheck(t, pinged, c.wantOn(stack)); passed != (pinged.Status == 0) {
					t.Errorf("the program disagrees, and exits %d:\n%s\nthe server:\n%s", pinged.Status, pinged.Output, served.Output)
				}
				last := strings.Split(pinged.Output, "\n")
				t.Logf("the program exits %d: %s", pinged.Status, last[len(last)-1])
			})
		}
	}
}

// tryMPI goes by the card's counters, since a job that is kept off it still succeeds.
func (g guest) tryMPI(t *testing.T) {
	for _, c := range mpiTrials {
		t.Run(c.name, func(t *testing.T) {
			c.Nodes, c.Env = []string{efaNode}, append(c.Env, "FI_EFA_ENABLE_SHM_TRANSFER=0")
			before := g.EFAs[1].Counter(t, "rx_bytes")
			ran := g.In(t, c.Container, runCheck+"mpirun --oversubscribe -n 2 mpi-exchange")
			received := g.EFAs[1].Counter(t, "rx_bytes") - before
			if passed := wantCheck(t, ran, c.code); passed != (ran.Status == 0 && received >= vm.MPIBytes) {
				t.Errorf("the job disagrees: the card received %d bytes, and it ended with %+v", received, ran)
			}
		})
	}
	// mpirun's flags could override the file, so this one is no error.
	t.Run("the line that Debian's file has", func(t *testing.T) {
		c := vm.Container{Nodes: []string{efaNode}, Setup: "echo 'mtl = ^ofi' >> etc/openmpi/openmpi-mca-params.conf"}
		before := g.EFAs[1].Counter(t, "rx_bytes")
		ran := g.In(t, c, runCheck+"FI_EFA_ENABLE_SHM_TRANSFER=0 mpirun --oversubscribe -n 2 mpi-exchange")
		wantCheck(t, ran, "")
		wantText(t, ran.Output, "mtl=^ofi is set in /etc/openmpi/", "0 of them wrong")
		if received := g.EFAs[1].Counter(t, "rx_bytes") - before; received != 0 {
			t.Errorf("the card received %d bytes", received)
		}
	})
}

// wantCheck reads the output of runCheck, whose only error must have the code, and reports whether check exited 0.
func wantCheck(t *testing.T, result vm.Result, code string) bool {
	t.Helper()
	var report struct{ Findings []finding.Finding }
	if err := json.NewDecoder(strings.NewReader(result.Output)).Decode(&report); err != nil {
		t.Fatalf("%v: %+v", err, result)
	}
	var codes []string
	for _, f := range report.Findings {
		if f.Severity == finding.Error {
			codes = append(codes, f.Code)
		}
	}
	if strings.Join(codes, " ") != code || !strings.Contains(result.Output, fmt.Sprint("check exits ", min(len(codes), 1))) {
		t.Errorf("want the error %q and its exit status:\n%s", code, result.Output)
	}
	return strings.Contains(result.Output, "check exits 0")
}
