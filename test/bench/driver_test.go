package bench

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// driver says how to run one contestant. Each runs as a process on the node, with the administrator's credentials.
type driver struct {
	name    string
	command []string
}

// peerCommand runs a peer in a mount namespace of its own, with $KUBECONFIG, $NODE_NAME, and the simulated sysfs at /sys.
// The peer must publish each card's PCI address in some attribute, and be the process that the command becomes.
//
// It registers in a subdirectory of the kubelet's registry. The kubelet looks there, but fabricwire
// does not, and would otherwise withhold its devices for as long as the peer runs.
func peerCommand(peer string) []string {
	return []string{"unshare", "--mount", "sh", "-ec", `
registry=/var/lib/kubelet/plugins_registry
mkdir -p $registry/peer
mount --bind $registry/peer $registry
mount --bind ` + lab.HardwareRoot + `/sys /sys
[ -z "$NRI_DIR" ] || mount --bind "$NRI_DIR" ` + filepath.Dir(lab.NRISocket) + `
exec ` + peer}
}

// launch is what a row changes of a driver's usual start.
type launch struct{ flags, env []string }

// process is a running contestant.
type process struct {
	*driver
	pid     int
	logPath string
	// alive ends when the process does.
	alive context.Context
	stop  func()
	offer offer
}

// spawn runs a program until stop is called or t ends.
func spawn(t *testing.T, d *driver, with launch) *process {
	log := get(os.CreateTemp("", "bench-*.log"))(t)
	defer log.Close()
	ctx, terminate := context.WithCancel(context.Background())
	cmd := exec.CommandContext(ctx, d.command[0], slices.Concat(d.command[1:], with.flags)...)
	cmd.Env = slices.Concat(os.Environ(), []string{"NODE_NAME=" + lab.NodeName}, with.env)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(unix.SIGTERM) }, time.Second
	alive, exited := context.WithCancelCause(context.Background())
	p := &process{driver: d, logPath: log.Name(), alive: alive, stop: sync.OnceFunc(func() {
		terminate()
		<-alive.Done()
	})}
	if err := cmd.Start(); err != nil {
		exited(err)
		t.Fatal(err)
	}
	p.pid = cmd.Process.Pid
	go func() {
		_ = cmd.Wait()
		exited(fmt.Errorf("%s has ended (%s)", d.name, cmd.ProcessState))
	}()
	t.Cleanup(func() {
		p.stop()
		if t.Failed() {
			log := p.log(t)
			t.Logf("end of the %s log:\n%s", d.name, log[max(0, len(log)-3000):])
		}
	})
	return p
}

// begin starts a driver on a node that has no slice of it.
func (b *bench) begin(t *testing.T, d *driver, with launch) (*process, *sliceWatch, time.Time) {
	testkit.Must(t, b.Client.ResourceV1().ResourceSlices().DeleteCollection(t.Context(), metav1.DeleteOptions{}, slicesOf(d)))
	published := b.watchSlices(t, d)
	start := time.Now()
	return spawn(t, d, with), published, start
}

// start starts drivers together, and returns once each offers all the machine's cards. with may be nil.
func (b *bench) start(t *testing.T, with map[*driver]launch, drivers ...*driver) (running []*process) {
	var watches []*sliceWatch
	for _, d := range drivers {
		p, published, _ := b.begin(t, d, with[d])
		running, watches = append(running, p), append(watches, published)
	}
	for i, p := range running {
		p.offer = watches[i].await(t, p, len(b.machine.NICs))
		watches[i].Stop()
	}
	return running
}

func (p *process) log(t *testing.T) string { return string(get(os.ReadFile(p.logPath))(t)) }

// cpuTime reads the process's own clock, since /proc counts in ticks of 10 ms.
func (p *process) cpuTime(t *testing.T) time.Duration {
	const schedulerClock = 2
	var used unix.Timespec
	testkit.Must(t, context.Cause(p.alive))
	testkit.Must(t, unix.ClockGettime(int32(^p.pid<<3|schedulerClock), &used))
	return time.Duration(used.Nano())
}

// memory returns a field of /proc/PID/status in MiB.
func (p *process) memory(t *testing.T, field string) float64 {
	_, rest, _ := strings.Cut(string(get(os.ReadFile(fmt.Sprintf("/proc/%d/status", p.pid)))(t)), "\n"+field+":")
	var kib float64
	get(fmt.Sscan(rest, &kib))(t)
	return kib / 1024
}
