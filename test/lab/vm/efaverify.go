package vm

import (
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/fabricwire/fabricwire/test/lab"
)

// PacketTime is how long a card takes over each packet under Pace.
const PacketTime = 15 * time.Millisecond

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

// SilenceTimeout is a flag for Verify that gives a sound pair under Pace several times what it takes on an idle host.
const SilenceTimeout = "--pair-timeout=90s"

// Verify returns `fabricwire verify` for the nodes of StartEFACluster, with the patience that emulation needs on a busy host.
// Where packets are lost, each pair that fails takes all of that, so give SilenceTimeout.
func Verify(t lab.T, l *lab.Lab, namespace string, stack Stack, flags ...string) *exec.Cmd {
	args := []string{"verify", "--image=" + stack.Image(), "--namespace=" + namespace}
	if !slices.ContainsFunc(flags, func(flag string) bool { return strings.HasPrefix(flag, "--pair-timeout=") }) {
		args = append(args, "--pair-timeout=10m")
	}
	return exec.CommandContext(t.Context(), l.Kit.Fabricwire, append(args, flags...)...)
}
