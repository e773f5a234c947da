package verify_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/internal/verify/report"
	"github.com/fabricwire/fabricwire/internal/verify/verifytest"
	"github.com/fabricwire/fabricwire/test/lab"
)

// BenchmarkCommand runs the real command on a fleet. No machine has room for the kubelets, so the API server and the pods are a mock.
func BenchmarkCommand(b *testing.B) {
	repository, err := lab.Repository()
	testkit.Must(b, err)
	program := filepath.Join(b.TempDir(), "fabricwire")
	if out, err := exec.Command("go", "-C", repository, "build", "-o", program, "./cmd/fabricwire").CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, out)
	}
	for _, nodes := range []int{64, 640, 5000} {
		b.Run(fmt.Sprint(nodes, " nodes"), func(b *testing.B) {
			for b.Loop() {
				measure(b, program, nodes)
			}
		})
	}
}

func measure(b *testing.B, program string, nodes int) {
	f := newFleet(b, nodes)
	m := &mockCluster{
		devices: slices.Repeat([][]resourceapi.Device{f.devices}, nodes),
		start:   func(node int, _ *corev1.Pod) attachment { return f.pods[node].Serve },
	}
	cmd := m.command(b, program)
	testkit.Must(b, cmd.Start())
	result, mebibytes := f.await(b, cmd)
	b.ReportMetric(mebibytes, "MiB")
	b.ReportMetric(float64((cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()).Milliseconds())/float64(nodes), "cpu-ms/node")
	b.ReportMetric(float64(result.Rounds), "rounds")
	b.ReportMetric(float64(m.mostInFlight), "requests-at-once")
}

// fleet is nodes of 32 cards, of which 5% are silent.
type fleet struct {
	// devices are those of every node.
	devices []resourceapi.Device
	pods    []verifytest.Pod
}

func newFleet(t testing.TB, nodes int) fleet {
	machine, err := simulate.Lookup("p5.48xlarge")
	testkit.Must(t, err)
	snapshot, err := device.FromFS(machine.FS()).Scan()
	testkit.Must(t, err)
	f, random := fleet{pods: make([]verifytest.Pod, nodes)}, rand.New(rand.NewPCG(1, 2))
	for rail, d := range snapshot.Devices {
		d.Name = verifytest.CardName(rail)
		f.devices = append(f.devices, published(d, rail))
		for i := range f.pods {
			f.pods[i].Gbps = append(f.pods[i].Gbps, float64(100*min(1, random.IntN(20))))
		}
	}
	return f
}

// await expects a running command to fail exactly the silent cards, and returns its report and its peak memory.
func (f fleet) await(t testing.TB, cmd *command) (result report.Report, mebibytes float64) {
	peak := make(chan float64, 1)
	go func() { peak <- peakMemory(cmd.Process.Pid) }()
	_ = cmd.Wait() // it exits 1, for the silent cards
	if err := json.Unmarshal(cmd.out.Bytes(), &result); err != nil || len(result.Nodes) != len(f.pods) || len(result.Findings) > 0 {
		t.Fatalf("%v, with %d nodes and %+v: %s", err, len(result.Nodes), result.Findings, &cmd.progress)
	}
	for _, node := range result.Nodes {
		if len(node.Cards) != len(f.devices) {
			t.Fatalf("%s has %d cards: %+v", node.Name, len(node.Cards), node.Outcome)
		}
		for _, card := range node.Cards {
			if silent := f.pods[nodeNumber(node.Name)].Gbps[card.Rail] == 0; silent != (card.Verdict == report.Failed) || !silent && card.Verdict != report.Passed {
				t.Fatalf("%s has %+v", node.Name, card)
			}
		}
	}
	return result, <-peak
}

// peakMemory follows a process to its end. Its rusage would count the memory of this one, from before the exec.
func peakMemory(pid int) (mebibytes float64) {
	for ; ; time.Sleep(5 * time.Millisecond) {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		_, rest, found := strings.Cut(string(status), "VmHWM:")
		if !found {
			return mebibytes
		}
		kibibytes, _ := strconv.ParseFloat(strings.Fields(rest)[0], 64)
		mebibytes = kibibytes / 1024
	}
}
