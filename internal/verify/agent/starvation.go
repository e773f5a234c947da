package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/verify/wire"
)

// processorTime is how long a process ran, and how long it was ready to but found no processor free.
type processorTime struct{ ran, waited time.Duration }

// awaitExit leaves the process to be reaped, since the kernel forgets these times then. They are 0 if it keeps none.
func awaitExit(pid int) (spent processorTime) {
	for errors.Is(unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		continue
	}
	if line, err := os.ReadFile(fmt.Sprintf("/proc/%d/schedstat", pid)); err == nil {
		_, _ = fmt.Sscan(string(line), &spent.ran, &spent.waited)
	}
	return spent
}

// starved is true beside a job that keeps every processor busy. The pod requests none, so that it evicts
// nothing, and so gets only what others leave. The programs poll, and are only as fast as that share.
func (t processorTime) starved() bool { return t.waited > max(time.Second, 4*t.ran) }

// nodeTime is how long a run took, and how much of that a hypervisor kept from its node. A process's own times do not show that.
type nodeTime struct {
	passed time.Duration
	// stolen is the steal time of the processor that lost most. paused is the time in which the agent did not run either.
	stolen, paused time.Duration
}

// starved asks less of a run that has finished, since a card is slow if it lacks under a third of its speed.
func (t nodeTime) starved(failed bool) bool {
	if wire.Stalled(max(t.stolen, t.paused), t.passed) {
		return true
	}
	return !failed && t.stolen > max(250*time.Millisecond, t.passed/4)
}

// watchNode measures until stop is called, once.
func watchNode(fsys fs.FS) (stop func() nodeTime) {
	began, before := time.Now(), stealTimes(fsys)
	ticker, stopped, paused := time.NewTicker(250*time.Millisecond), make(chan struct{}), make(chan time.Duration)
	go func() { paused <- sumPauses(began, ticker.C, stopped) }()
	return func() nodeTime {
		ticker.Stop()
		close(stopped)
		spent := nodeTime{paused: <-paused}
		spent.passed = time.Since(began)
		for cpu, stolen := range stealTimes(fsys) {
			if earlier, known := before[cpu]; known {
				spent.stolen = max(spent.stolen, stolen-earlier)
			}
		}
		return spent
	}
}

// sumPauses adds up the gaps of over a second between ticks. A guest that was paused finds that its clock has jumped.
func sumPauses(last time.Time, ticks <-chan time.Time, stopped <-chan struct{}) (paused time.Duration) {
	for running := true; running; last = time.Now() {
		select {
		case <-ticks:
		case <-stopped:
			running = false
		}
		if gap := time.Since(last); gap > time.Second {
			paused += gap
		}
	}
	return paused
}

// stealTimes returns how long each processor has waited for the hypervisor. A container's /proc/stat is its node's.
func stealTimes(fsys fs.FS) map[string]time.Duration {
	stat, _ := hostfs.Bytes(fsys, "proc/stat", 1<<20) // without it, nothing counts as stolen
	times := map[string]time.Duration{}
	for line := range strings.Lines(string(stat)) {
		// The eighth number is in hundredths of a second. The line "cpu" is the sum.
		if words := strings.Fields(line); len(words) > 8 && strings.HasPrefix(words[0], "cpu") && words[0] != "cpu" {
			ticks, _ := strconv.Atoi(words[8])
			times[words[0]] = time.Duration(ticks) * 10 * time.Millisecond
		}
	}
	return times
}
