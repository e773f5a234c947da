package agent

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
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
