package soak_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// labLogs is where the lab's components write.
const labLogs = "/var/log/lab"

// keepLog saves a plugin's log from the kubelet, which deletes all but the last two.
func keepLog(plugin container) {
	logs, _ := filepath.Glob("/var/log/pods/" + lab.DriverNamespace + "_" + plugin.pod + "_*/" + lab.DriverContainer + "/*.log")
	for _, log := range logs {
		_ = os.Link(log, filepath.Join(labLogs, plugin.pod+"-"+filepath.Base(log)))
	}
}

func (s *soak) summarize(start time.Time) {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	row := func(name string, value int) { fmt.Fprintf(table, "  %s\t%d\n", name, value) }
	fmt.Fprintf(table, "seed %d, %s\n", s.seed, time.Since(start).Round(time.Second))
	row("pod lifecycles", int(s.lifecycles.Load()))
	row("containers checked", len(s.audited))
	row("container restarts", int(s.restarts.Load()))
	row("faults", s.done+*raceCount/3)
	fmt.Fprintln(table, "faults")
	for _, f := range faults {
		row(f.name, s.injected[f.name])
	}

	fmt.Fprintln(table, "what they led to")
	missed, outdated, history := 0, 0, s.hardware.history()
	for _, h := range s.audited {
		if len(h.cards) > 0 && len(h.memlocks) == 0 {
			missed++
		}
		if checkDevices(h, history, nil) != nil {
			outdated++
		}
	}
	events := slices.Collect(strings.Lines(s.Events(s.t, s.namespace, "")))
	count := func(text string) (n int) {
		for _, event := range events {
			if strings.Contains(event, text) {
				n++
			}
		}
		return n
	}
	row("holders created without the plugin, whose limit the hook set", missed)
	row("holders created with outdated nodes", outdated)
	row("holders with outdated nodes whose Event was awaited", int(s.warnings.Load()))
	row("Events of a claim refused for a device still held", count("still holds"))
	row("Events of a claim refused for a full disk", count("no space left"))
	row("Events of a container refused by the plugin", count("fabricwire: "))
	row("NRI time-outs", len(timeOuts(s.Containerd.Log(), s.Options.NRITimeout)))

	fmt.Fprintln(table, "free races without a fault")
	row("races", s.tally.races)
	row("races in which some pod lost", s.tally.collided)
	row("claims that waited for a limit", s.tally.claims)
	row("limits whose pod failed at admission", s.tally.limits)
	row("pods that failed, replacements too", s.tally.failedPods)

	fmt.Fprintf(table, "one process, idle before and after the last %d pods\n", s.lastPods)
	fmt.Fprintf(table, "  goroutines\t%d\t%d\n  heap, KiB\t%d\t%d\n", s.idle.goroutines, s.after.goroutines, s.idle.heapKiB, s.after.heapKiB)
	fmt.Fprintln(table, "violations")
	s.mu.Lock()
	for _, rule := range invariants {
		row(string(rule), s.violations[rule])
	}
	s.mu.Unlock()
	_ = table.Flush()
	s.t.Log(text.String())

	if s.t.Failed() {
		// The lab's files go with it.
		kept := filepath.Join(s.Kit.Repository, "bin", "soak")
		testkit.Must(s.t, os.RemoveAll(kept))
		testkit.Must(s.t, os.CopyFS(kept, os.DirFS(labLogs)))
		testkit.Must(s.t, os.WriteFile(filepath.Join(kept, "events.log"), []byte(s.Kubectl(s.t, "events", "--namespace", s.namespace)), 0o644))
		s.t.Logf("the logs are in %s", kept)
	}
}
