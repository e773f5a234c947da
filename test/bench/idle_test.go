package bench

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

const probeAddress = "127.0.0.1:9464"

// idle leaves all drivers alone for the same stretch of time, apart from fabricwire's probes.
func (b *bench) idle(t *testing.T) {
	if *fullFlag {
		b.uncache(t)
	}
	counters, with := map[*driver]*apiCounter{}, map[*driver]launch{}
	for _, d := range b.drivers() {
		counters[d] = b.countRequests(t)
		with[d] = launch{env: counters[d].env}
	}
	running := b.start(t, with, b.drivers()...)
	b.probe(t)
	settle(3 * time.Second)
	start, cpuBefore := time.Now(), map[*driver]time.Duration{}
	for _, p := range running {
		counters[p.driver].reset(t, p.driver)
		cpuBefore[p.driver] = p.cpuTime(t)
	}

	length, readings := size(*idleFlag, 200*time.Millisecond), rounds(5)
	resident, anonymous := figures{}, figures{}
	for range readings {
		time.Sleep(length / time.Duration(readings))
		for _, p := range running {
			resident.add(p.driver, p.memory(t, "VmRSS"))
			anonymous.add(p.driver, p.memory(t, "RssAnon"))
		}
	}
	reads, writes, cpu := figures{}, figures{}, figures{}
	for _, p := range running {
		reads.add(p.driver, float64(counters[p.driver].reads.Load()))
		writes.add(p.driver, float64(counters[p.driver].writes.Load()))
		cpu.add(p.driver, 100*float64(p.cpuTime(t)-cpuBefore[p.driver])/float64(time.Since(start)))
		// A driver that had withdrawn its devices would have had less to do.
		b.watchSlices(t, p.driver).await(t, p, len(b.machine.NICs))
	}
	const note = "Read at even intervals of the idle time."
	b.report(row{name: "Idle memory, anonymous", unit: "MiB", note: note}, anonymous, 0, 0.5)
	b.report(row{name: "Idle memory, resident", unit: "MiB", note: note}, resident, 0, 0.7)
	name := fmt.Sprintf("Idle for %s, ", length)
	b.report(row{name: name + "API writes", most: new(0.0)}, writes, 0, 0)
	b.report(row{name: name + "API reads"}, reads, 0, 0)
	b.report(row{name: name + "share of a core", unit: "%", most: new(0.1), note: "Only fabricwire is probed, at the chart's periods."}, cpu, 0, 0)
}

// uncache has each driver's program read from disk again. One that a linker has just written maps
// megabytes more of itself than the same file does once it is copied, as into a container.
func (b *bench) uncache(t *testing.T) {
	for _, p := range b.start(t, nil, b.drivers()...) {
		program := get(os.Open(fmt.Sprintf("/proc/%d/exe", p.pid)))(t)
		p.stop()
		testkit.Must(t, program.Sync(), unix.Fadvise(int(program.Fd()), 0, 0, unix.FADV_DONTNEED), program.Close())
	}
}

// probe calls fabricwire's probes until t ends, each time on a new connection, as the kubelet does.
func (b *bench) probe(t *testing.T) {
	var probes sync.WaitGroup
	t.Cleanup(probes.Wait)
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for _, probe := range b.chartProbes(t) {
		request := get(http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+probeAddress+probe.HTTPGet.Path, nil))(t)
		call := func() error {
			response, err := client.Do(request)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			if body, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
				return fmt.Errorf("%s: %s", response.Status, body)
			}
			return nil
		}
		b.WaitFor(t, probe.HTTPGet.Path, call)
		probes.Go(func() {
			for period := time.Tick(time.Duration(cmp.Or(probe.PeriodSeconds, 10)) * time.Second); ; {
				select {
				case <-t.Context().Done():
					return
				case <-period:
				}
				if err := call(); err != nil && t.Context().Err() == nil {
					t.Errorf("probe %s: %v", probe.HTTPGet.Path, err)
				}
			}
		})
	}
}

func (b *bench) chartProbes(t *testing.T) []*corev1.Probe {
	manifest := get(os.ReadFile(filepath.Join(b.Kit.Repository, "deploy", "fabricwire.yaml")))(t)
	for document := range strings.SplitSeq(string(manifest), "\n---\n") {
		var set appsv1.DaemonSet
		if yaml.Unmarshal([]byte(document), &set) == nil && set.Kind == "DaemonSet" {
			container := set.Spec.Template.Spec.Containers[0]
			return []*corev1.Probe{container.LivenessProbe, container.ReadinessProbe}
		}
	}
	t.Fatal("deploy/fabricwire.yaml has no DaemonSet")
	return nil
}
