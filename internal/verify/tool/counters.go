package tool

import "slices"

// Counters are a port's, under the kernel's names.
type Counters map[string]uint64

// Proof is what a card's counters say of a run.
type Proof int

// The proofs.
const (
	// NoCounter is for a card that has none which the run would move.
	NoCounter Proof = iota
	NotCarried
	Carried
)

// gauges are the ways in which drivers count what arrives. Each lists counters to add up, and the most bytes that one count stands for.
var gauges = []struct {
	names []string
	bytes uint64
}{
	{[]string{"rx_bytes", "rdma_read_bytes", "rdma_write_recv_bytes"}, 1}, // efa, bnxt_re
	{[]string{"port_rcv_data"}, 4},                                        // InfiniBand's own, only on the host's network
	{[]string{"rcvd_pkts"}, packetSize},                                   // rxe
	{[]string{"rx_write_requests"}, verbsSize},                            // mlx5
}

// Counted reports whether name is a counter that Proof reads.
func Counted(name string) bool {
	for _, gauge := range gauges {
		if slices.Contains(gauge.names, name) {
			return true
		}
	}
	return false
}

// Bytes is how much each end must receive, or 0 for a run that not every card counts.
func (r Run) Bytes() uint64 {
	return uint64(r.Iterations) * map[Step]uint64{FabricData: packetSize, FabricSpeed: largestSize, VerbsBandwidth: verbsSize}[r.Step]
}

// NeedsCounters reports whether the run's program has other ways than the card. A verbs program has none.
func (r Run) NeedsCounters() bool { return r.Step == FabricData || r.Step == FabricSpeed }

// Received reports whether anything has arrived between two readings of a card's counters.
func Received(before, after Counters) bool { return Run{}.Proof(before, after) == Carried }

// Proof compares a card's counters from before and after the run.
func (r Run) Proof(before, after Counters) Proof {
	proof := NoCounter
	for _, gauge := range gauges {
		var moved uint64
		for _, name := range gauge.names {
			earlier, had := before[name]
			if now, has := after[name]; had && has {
				proof, moved = NotCarried, moved+now-min(now, earlier)
			}
		}
		if moved > 0 && moved*gauge.bytes >= r.Bytes() {
			return Carried
		}
	}
	return proof
}
