package vm

import (
	"os/exec"
	"time"

	"github.com/fabricwire/fabricwire/test/lab"
)

// PacketTime is how long a card takes over each packet under Pace.
const PacketTime = 5 * time.Millisecond

// Pace gives all the nodes' cards one rate, until end is called. Otherwise a card is as fast as its guest's share of the
// host's processors, which changes from one second to the next, and comparing cards means nothing.
func Pace(nodes []*Node) (end func()) {
	set := func(perPacket time.Duration) {
		for _, node := range nodes {
			for _, card := range node.EFAs {
				card.Slow(perPacket)
			}
		}
	}
	set(PacketTime)
	return func() { set(0) }
}

// Verify returns `fabricwire verify` for the nodes of StartEFACluster, with the patience that emulation needs.
func Verify(t lab.T, l *lab.Lab, namespace string, stack Stack, flags ...string) *exec.Cmd {
	args := []string{"verify", "--image=" + stack.Image(), "--namespace=" + namespace, "--pair-timeout=40s"}
	return exec.CommandContext(t.Context(), l.Kit.Fabricwire, append(args, flags...)...)
}
