package scale

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

const controllerName = "fabricwire-controller"

// A controller is one replica.
type controller struct {
	*lab.Process
	started time.Time
}

// startController returns once the replica has read the cluster.
func (f *fleet) startController(t *testing.T, name string) *controller {
	t.Helper()
	command := f.ControllerCommand(t)
	c := &controller{started: time.Now(), Process: f.Spawn(t, name, command...)}
	// The lab's own waits back off to seconds.
	for deadline := time.Now().Add(f.Options.Timeout); !strings.Contains(c.Log(), "Judging nodes"); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the controller does not start")
		}
	}
	return c
}

// writes counts the controller's tries to change a resource, over all its replicas.
func (f *fleet) writes(t *testing.T, resource string) int {
	t.Helper()
	return len(slices.DeleteFunc(f.Requests(t, controllerName), func(r lab.APIRequest) bool { return !r.IsWrite() || r.Resource != resource }))
}

func (c *controller) cpu(t *testing.T) time.Duration { return cpuOf(t, c.Process) }

func cpuOf(t *testing.T, p *lab.Process) time.Duration {
	t.Helper()
	var used unix.Timespec
	// This is clock_getcpuclockid(3).
	testkit.Must(t, unix.ClockGettime(int32(^p.PID()<<3|2), &used))
	return time.Duration(used.Nano())
}

// memory returns a field of /proc/PID/status in MiB.
func (c *controller) memory(t *testing.T, field string) (mib float64) {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.PID()))
	testkit.Must(t, err)
	_, rest, _ := strings.Cut(string(status), "\n"+field+":")
	_, err = fmt.Sscan(rest, &mib)
	testkit.Must(t, err)
	return mib / 1024
}
