package efa_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fabricwire/fabricwire/test/lab/efacard"
	"github.com/fabricwire/fabricwire/test/lab/vm"
)

// ends returns a container for each card.
func ends(stack vm.Stack) (server, client vm.Container) {
	return vm.Container{Stack: stack, Nodes: []string{"uverbs0"}}, vm.Container{Stack: stack, Nodes: []string{"uverbs1"}}
}

// pingPong returns how the client ended, and how many bytes each card received meanwhile.
func (g guest) pingPong(t *testing.T, server, client vm.Container, command string) (vm.Result, [2]int64) {
	t.Helper()
	var received [2]int64
	for i, card := range g.EFAs {
		received[i] = -card.Counter(t, "rx_bytes")
	}
	served, pinged := g.PingPong(t, server, client, command)
	for i, card := range g.EFAs {
		received[i] += card.Counter(t, "rx_bytes")
	}
	if pinged.Status == 0 && served.Status != 0 {
		t.Errorf("%s: the client succeeded, and the server ended with %+v", command, served)
	}
	return pinged, received
}

func (g guest) traffic(t *testing.T) {
	for _, stack := range g.stacks {
		server, client := ends(stack)
		for command, least := range map[string]int64{
			// It sleeps until the card interrupts it.
			"ibv_ud_pingpong -g 0 -s 1024 -n 20 -c -e": 20 * 1024,
			vm.FabricPingPong:                          2 << 20,
		} {
			if result, received := g.pingPong(t, server, client, command); result.Status != 0 || min(received[0], received[1]) < least {
				t.Errorf("%s on %s: the cards received %v bytes, want %d each: %+v", command, stack, received, least, result)
			}
		}
		// This is why docs/testing.md#try-it-on-a-real-efa insists on tags.
		if stack == vm.Libfabric2 {
			result, _ := g.pingPong(t, server, client, strings.Replace(vm.FabricPingPong, " -m tagged", "", 1))
			if result.Status != 0 || !strings.Contains(result.Output, "\n4k ") || strings.Contains(result.Output, "\n64k ") {
				t.Errorf("without tags, want success up to 4k and no more: %+v", result)
			}
		}
	}
}

func (g guest) containers(t *testing.T) {
	result := g.In(t, vm.Container{
		Nodes: []string{"uverbs0"}, Denied: []string{"uverbs1"}, Env: []string{"SET=by the test"}, Memlock: 1 << 20,
		Setup: "echo made first > file; echo 0 > $CGROUP/hugetlb.2MB.max",
	}, `id -u; echo $SET; cat /file; echo memlock $(ulimit -l), huge pages $(cat /sys/fs/cgroup/hugetlb.2MB.max)
		for node in /dev/infiniband/*; do (: <> $node) && echo opened $node; done; exit 7`)
	wantText(t, result.Output, "1234\nby the test\nmade first\nmemlock 1024, huge pages 0\nopened /dev/infiniband/uverbs0\n",
		"uverbs1: Operation not permitted")
	if result.Status != 7 {
		t.Errorf("the status is %d, want 7", result.Status)
	}
}

func (g guest) loss(t *testing.T) {
	server, client := ends(vm.Libfabric1)
	defer g.Drop(efacard.NoLoss)
	g.EFAs[0].Drop(efacard.WithErrors)
	// Only a message that is too large to inject has its failure reported.
	if result, received := g.pingPong(t, server, client, vm.FabricPingPong+" -S 65536"); result.Status == 0 || result.Status == 137 || received != [2]int64{} {
		t.Errorf("with errors, the cards received %v bytes, and the client ended with %+v", received, result)
	}
	g.EFAs[0].Drop(efacard.Silently)
	client.Patience = 3 * time.Second
	if result, received := g.pingPong(t, server, client, "ibv_ud_pingpong -g 0 -n 1"); result.Status != 137 || received != [2]int64{} {
		t.Errorf("under silent loss, the cards received %v bytes, and the client ended with %+v", received, result)
	}
}

// slow has a lower bound alone, which no load on the host can break.
func (g guest) slow(t *testing.T) {
	const perPacket, rounds = 100 * time.Millisecond, 5
	g.EFAs[0].Slow(perPacket)
	defer g.EFAs[0].Slow(0)
	server, client := ends(vm.Libfabric1)
	result, _ := g.pingPong(t, server, client, fmt.Sprint("ibv_ud_pingpong -g 0 -e -n ", rounds))
	var seconds float64
	_, took, _ := strings.Cut(result.Output, "iters in ")
	if _, err := fmt.Sscan(took, &seconds); err != nil || seconds < (rounds*perPacket).Seconds() {
		t.Errorf("%d rounds through a card that takes %v a packet: %+v", rounds, perPacket, result)
	}
}
