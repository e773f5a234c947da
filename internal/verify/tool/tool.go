// Package tool knows the standard programs that move data between two cards: how to call them, how to
// read what they print, and what the cards' counters must show afterwards. It does no I/O.
package tool

import (
	"slices"
	"strconv"

	"github.com/fabricwire/fabricwire/device"
)

// Step is one run of a program at both ends.
type Step string

// The steps.
//
// No single run of fi_pingpong both checks data and sends large messages on every libfabric. Without tags,
// libfabric 2 picks efa-direct, which skips what exceeds a packet and exits 0. With tags, 2.6 asks for a message
// prefix and then delivers it as data, which fails the check of -c and overruns the buffer of -S. So one run checks
// small messages without tags, and another times the default sizes with them.
const (
	FabricData     Step = "fabric-data"
	FabricSpeed    Step = "fabric-speed"
	VerbsData      Step = "verbs-data"
	VerbsBandwidth Step = "verbs-bandwidth"
	VerbsLatency   Step = "verbs-latency"
)

// The sizes of messages, in bytes.
const (
	packetSize = 4 << 10
	verbsSize  = 64 << 10
	// largestSize is the last of fi_pingpong's default sizes.
	largestSize = 1 << 20
)

// Steps returns those that test a type of card, or none if no program can. The first checks the data.
func Steps(kind device.Type) []Step {
	switch kind {
	case device.EFA:
		return []Step{FabricData, FabricSpeed}
	case device.InfiniBand, device.RoCE:
		return []Step{VerbsData, VerbsBandwidth, VerbsLatency}
	default:
		return nil
	}
}

// Program returns the name of the step's program, or "" for an unknown step.
func (s Step) Program() string {
	return map[Step]string{
		FabricData: "fi_pingpong", FabricSpeed: "fi_pingpong",
		VerbsData: "ibv_rc_pingpong", VerbsBandwidth: "ib_write_bw", VerbsLatency: "ib_write_lat",
	}[s]
}

// Run is a step with its number of messages.
type Run struct {
	Step       Step `json:"step"`
	Iterations int  `json:"iterations"`
}

// Paced returns a run of a fraction of a second, for a pair whose first step took that many microseconds a message.
func (s Step) Paced(micros float64) Run {
	within := func(budget float64, least, most int) Run {
		return Run{s, max(least, int(min(budget/micros, float64(most))))}
	}
	switch s {
	case FabricSpeed:
		return within(20e3, 3, 1000)
	case VerbsBandwidth:
		return within(1e6, 16, 100_000)
	case VerbsLatency:
		return within(20e3, 16, 1000)
	case VerbsData:
		return Run{s, 16}
	default:
		return Run{s, 32}
	}
}

// End is one end of a run. Its program meets the other's at a TCP port on the loopback interface.
type End struct {
	IBName string
	// Port is the card's, and GID the index of its address there. A negative GID leaves the choice to the program.
	Port, GID int
	TCPPort   int
	Serves    bool
}

// Command returns the program's arguments, and what to add to its environment.
func (r Run) Command(end End) (args, env []string) {
	iterations, tcpPort := strconv.Itoa(r.Iterations), strconv.Itoa(end.TCPPort)
	verbs := func(gidFlag string, more ...string) []string {
		if end.GID >= 0 {
			more = append(more, gidFlag, strconv.Itoa(end.GID))
		}
		return slices.Concat([]string{"-d", end.IBName, "-i", strconv.Itoa(end.Port), "-p", tcpPort, "-n", iterations}, more)
	}
	fabric := func(more ...string) []string {
		// Without the first, two cards of one node would talk through shared memory. The second keeps the program from opening every card.
		env = []string{"FI_EFA_ENABLE_SHM_TRANSFER=0", "FI_EFA_IFACE=" + end.IBName}
		portFlag := "-P"
		if end.Serves {
			portFlag = "-B"
		}
		return slices.Concat([]string{"-p", "efa", "-e", "rdm", "-d", end.IBName + "-rdm", portFlag, tcpPort, "-I", iterations}, more)
	}
	switch r.Step {
	case FabricData:
		args = fabric("-c", "-S", strconv.Itoa(packetSize))
	case FabricSpeed:
		args = fabric("-m", "tagged")
	case VerbsData:
		args = verbs("-g", "-c", "-s", strconv.Itoa(verbsSize))
	case VerbsBandwidth:
		args = verbs("-x", "-s", strconv.Itoa(verbsSize), "-b", "-N", "-F", "--report_gbits", "--output=bandwidth")
	case VerbsLatency:
		args = verbs("-x", "-F", "--output=latency")
	}
	if !end.Serves {
		args = append(args, "127.0.0.1")
	}
	return args, env
}
