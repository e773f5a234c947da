// Package scale measures the controller and the status command on a cluster of thousands of nodes, for `make scale`.
package scale

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fabricwire/fabricwire/internal/cluster/status"
	"github.com/fabricwire/fabricwire/test/lab"
)

var (
	nodes      = flag.Int("nodes", 0, "measure with this many nodes")
	kubernetes = flag.String("kubernetes", "1.37", "the API server's release: 1.37 or 1.34")
)

const (
	memoryTarget = 150 // MiB
	// samples is how many nodes become ready in each phase.
	samples = 10
)

// TestScale prints times, which depend on the machine, and fails only for memory and for requests.
func TestScale(t *testing.T) {
	if *nodes == 0 {
		t.Skip("run it with make scale")
	}
	lab.Run(t, lab.Options{Kubernetes: *kubernetes, Audit: true, Timeout: 20 * time.Minute}, func(t *testing.T, l *lab.Lab) {
		began := time.Now()
		f := newFleet(t, l, *nodes, 2*samples)
		fmt.Printf("\n%d nodes on Kubernetes %s, %d cores; set up in %s\n\n", f.size, *kubernetes, runtime.NumCPU(), round(time.Since(began)))

		c := f.startController(t, "controller")
		row("Start, until it judges nodes", "%s, %s CPU", round(time.Since(c.started)), round(c.cpu(t)))
		f.firstInstall(t, c)
		row("A new node opens, at rest", "%s (target 2s)", spread(f.openNewcomers(t, func() bool { return true })))
		f.heartbeats(t, c)
		f.restart(t, c)
		f.status(t)
		f.status(t, "--pod", pendingPod, "--namespace", f.namespace)
		row("The real node plugin's lists and watches", "%d, all of its own node", l.CheckPluginStaysOnItsNode(t))
	})
}

// firstInstall is the most work that the controller can have: every node is closed, and ready.
func (f *fleet) firstInstall(t *testing.T, c *controller) {
	began, before, serverBefore := time.Now(), c.cpu(t), cpuOf(t, f.APIServer)
	opened := func() int { return strings.Count(c.Log(), "FabricTaintRemoved") }
	waits := f.openNewcomers(t, func() bool { return opened() < f.size })
	row("A new node opens, during the backlog", "%s (target 2s)", spread(waits))
	total := f.size + len(waits)
	f.WaitFor(t, "every node to open", func() error {
		if n := opened(); n < total {
			return fmt.Errorf("%d of %d are open", n, total)
		}
		return nil
	})
	row("Opening every node", "%s, %s CPU, and %s in the API server", round(time.Since(began)), round(c.cpu(t)-before), round(cpuOf(t, f.APIServer)-serverBefore))
	// A node that is still closed has one, for its condition.
	writes, want := f.writes(t, "nodes"), 2*total+2*samples
	if row("Writes to Nodes for that", "%d", writes); writes > want {
		t.Errorf("%d writes, where a condition and a taint for each node take at most %d", writes, want)
	}
}

// heartbeats has the kubelets report for 20 s, as often as each would in a real cluster: once in 5 minutes.
func (f *fleet) heartbeats(t *testing.T, c *controller) {
	const span, period = 20 * time.Second, 5 * time.Minute
	began, before, writes := time.Now(), c.cpu(t), f.writes(t, "nodes")
	tick := time.NewTicker(period / time.Duration(f.size))
	defer tick.Stop()
	beats := 0
	for ; time.Since(began) < span; beats++ {
		f.heartbeat(t, beats%f.size)
		<-tick.C
	}
	writes = f.writes(t, "nodes") - writes
	row("At rest", "%.1f millicores and %d writes during %d heartbeats", 1000*(c.cpu(t)-before).Seconds()/time.Since(began).Seconds(), writes, beats)
	if writes > 0 {
		t.Error("heartbeats caused writes")
	}
}

// restart has a new leader take over a cluster in which nothing has changed.
func (f *fleet) restart(t *testing.T, old *controller) {
	peak, resident := old.memory(t, "VmHWM"), old.memory(t, "VmRSS")
	old.Kill()
	events, writes := f.writes(t, "events"), f.writes(t, "nodes")
	row("Events written", "%d", events)
	f.Kubectl(t, "delete", "--namespace", lab.DriverNamespace, "lease", controllerName)
	c := f.startController(t, "successor")
	// One real change shows that it is at work.
	f.breakNode(t, 0)
	writes = f.writes(t, "nodes") - writes - 1
	if row("Writes by a new leader", "%d", writes); writes != 0 {
		t.Error("a new leader wrote to nodes that had not changed")
	}
	peak = max(peak, c.memory(t, "VmHWM"))
	if row("Resident memory", "%.0f MiB at its peak, %.0f MiB at rest (target %d)", peak, resident, memoryTarget); peak > memoryTarget {
		t.Error("the controller takes too much memory")
	}
}

func (f *fleet) status(t *testing.T, args ...string) {
	name := strings.Join(append([]string{"status"}, args[:min(len(args), 1)]...), " ")
	timeStatus(t, f.Lab, name, args, func(answer status.Cluster) {
		busy := slices.DeleteFunc(answer.Nodes, func(n status.Row) bool { return n.Healthy != 32 || n.Allocated == nil || *n.Allocated != 32 })
		if len(busy) < f.size || args != nil && len(answer.Pod.Obstacles) == 0 {
			t.Fatalf("status shows %d busy nodes, and for the pod %+v", len(busy), answer.Pod)
		}
	})
}

// timeStatus runs the command a few times, checks each answer, and prints a row.
func timeStatus(t *testing.T, l *lab.Lab, name string, args []string, check func(status.Cluster)) {
	var walls, cpus []time.Duration
	const runs = 3
	serverBefore := cpuOf(t, l.APIServer)
	for range runs {
		cmd := exec.CommandContext(t.Context(), l.Kit.Fabricwire, append([]string{"status", "--output=json", "--timeout=10m"}, args...)...)
		began := time.Now()
		out, exit := cmd.Output() // It exits 1 for a node that is not ready.
		walls, cpus = append(walls, time.Since(began)), append(cpus, cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime())
		var answer status.Cluster
		if err := json.Unmarshal(out, &answer); err != nil {
			t.Fatal(errors.Join(exit, err))
		}
		check(answer)
	}
	row(name, "%s (target 10s); %s CPU, and %s in the API server",
		spread(walls), round(median(cpus)), round((cpuOf(t, l.APIServer)-serverBefore)/runs))
}

func row(name, format string, args ...any) {
	load, _ := os.ReadFile("/proc/loadavg")
	lastMinute, _, _ := strings.Cut(string(load), " ")
	fmt.Printf("%-42s %s [load %s]\n", name, fmt.Sprintf(format, args...), lastMinute)
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

func spread(times []time.Duration) string {
	if len(times) == 0 {
		return "no sample"
	}
	return fmt.Sprintf("median %s, most %s, of %d", round(median(times)), round(slices.Max(times)), len(times))
}

func round(d time.Duration) time.Duration {
	if d < time.Second {
		return d.Round(time.Millisecond)
	}
	return d.Round(100 * time.Millisecond)
}
