// Package bench measures fabricwire beside the floor (test/cmd/floor) and a peer, in one lab. `make bench` runs
// it in full. As an ordinary test it runs every row at its smallest, to show that the harness works, and judges no figure.
package bench

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

var (
	fullFlag   = flag.Bool("full", false, "take real measurements, rather than try the harness")
	roundsFlag = flag.Int("rounds", 0, "rounds of every row; 0 leaves each row its own number")
	idleFlag   = flag.Duration("idle", 10*time.Minute, "length of the idle row")
	peerFlag   = flag.String("peer", "", "shell `command` of another DRA driver; see peerCommand for what it is given")
	peerDriver = flag.String("peer-driver", "", "the peer's DRA driver `name`")
	machine    = flag.String("machine", "", "the simulated `machine`, for the rows change and idle")
	options    = lab.KubernetesFlag()
)

// bench is what the rows share.
type bench struct {
	*lab.Lab
	machine simulate.Machine
	// peer is nil if there is none.
	own, floor, peer *driver
	table            table
}

func TestBench(t *testing.T) {
	if (*peerFlag == "") != (*peerDriver == "") {
		t.Fatal("give both PEER, the command of another driver, and PEER_DRIVER, the name under which it publishes")
	}
	if *roundsFlag < 0 || *idleFlag <= 0 {
		t.Fatal("ROUNDS and IDLE must be positive")
	}
	if _, inside := lab.Inside(); !inside && !testing.Short() {
		buildFloor(t)
	}
	opts := options(t)
	opts.Machine = *machine
	lab.Run(t, opts, func(t *testing.T, l *lab.Lab) {
		b := newBench(t, l)
		rows := []struct {
			name    string
			measure func(*testing.T)
		}{
			{"prepare1", func(t *testing.T) { b.prepare(t, 1) }},
			{"prepare32", func(t *testing.T) { b.prepare(t, 32) }},
			{"pods", b.pods}, {"burst", b.burst}, {"nri", b.nri}, {"start", b.startUp},
			{"change", b.change}, {"idle", b.idle}, {"scan", b.scan}, {"waiting", b.waiting},
		}
		var names []string
		for _, row := range rows {
			names = append(names, row.name)
			t.Run(row.name, func(t *testing.T) {
				start := time.Now()
				row.measure(t)
				fmt.Printf("%s took %.0f s\n", row.name, time.Since(start).Seconds())
			})
		}
		if len(b.table.rows) == 0 && !t.Failed() {
			t.Fatalf("RUN matches none of %s", strings.Join(names, ", "))
		}
		for _, r := range b.table.rows {
			if err := r.validate(); err != nil {
				t.Error(err)
			}
		}
		load := strings.Fields(string(get(os.ReadFile("/proc/loadavg"))(t)))
		fmt.Printf("\nSimulated %s, Kubernetes %s, %d cores, load average %s at the end.\n\n%s\n",
			b.machine.Name, l.Options.Kubernetes, runtime.NumCPU(), strings.Join(load[:3], " "), b.table)
	})
}

func buildFloor(t *testing.T) {
	bin := filepath.Join(get(lab.Repository())(t), "bin", "lab") + "/"
	cmd := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-trimpath", "-tags", lab.ReleaseTags, "-ldflags=-s -w", "-o", bin, "../cmd/floor/...")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("build the floor: %v\n%s", err, out)
	}
}

func newBench(t *testing.T, l *lab.Lab) *bench {
	b := &bench{Lab: l, machine: get(simulate.Lookup(l.Options.Machine))(t)}
	node := []string{"--node-name=" + lab.NodeName, "--root=" + lab.HardwareRoot}
	floor := append([]string{b.program("floor")}, node...)
	b.own = &driver{name: "fabricwire.io", command: append([]string{l.Kit.Fabricwire, "node", "--listen=" + probeAddress}, node...)}
	b.floor = &driver{name: "floor.example.com", command: floor}
	peer, name := *peerFlag, *peerDriver
	if peer == "" && !*fullFlag {
		name = "peer.example.com"
		peer = fmt.Sprintf(`%q --driver-name=%s --node-name="$NODE_NAME"`, floor[0], name)
	}
	if peer != "" {
		b.peer, b.table.peer = &driver{name: name, command: peerCommand(peer)}, name
	}
	return b
}

func (b *bench) program(name string) string {
	return filepath.Join(filepath.Dir(b.Kit.Fabricwire), name)
}

func (b *bench) drivers() []*driver {
	if b.peer == nil {
		return []*driver{b.own, b.floor}
	}
	return []*driver{b.own, b.floor, b.peer}
}

// size chooses between a real measurement's amount and the least that tries the harness.
func size[T int | time.Duration](full, least T) T {
	if *fullFlag {
		return full
	}
	return least
}

func rounds(usual int) int { return cmp.Or(*roundsFlag, size(usual, 1)) }

// rotated lets another one go first each turn, so that none always follows the same one.
func rotated[T any](all []T, turn int) []T {
	first := turn % len(all)
	return slices.Concat(all[first:], all[:first])
}

// settle lets what the last step set off in other processes die down. It guards a figure, never a result.
func settle(pause time.Duration) { time.Sleep(size(pause, 0)) }

// get turns a call's error into the test's failure: get(os.ReadFile(name))(t).
func get[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		testkit.Must(t, err)
		return value
	}
}
