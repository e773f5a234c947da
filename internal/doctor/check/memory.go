package check

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

const (
	// runtimeMemlock is the highest of the limits that runtimes hand down by default.
	runtimeMemlock = 64 << 20
	// runtimeShm is the size that runtimes give /dev/shm by default.
	runtimeShm = 64 << 20
)

func bytesOf(n uint64) string {
	if n == 0 {
		return "0"
	}
	return grant.Memlock(n).String()
}

// memlock judges the soft limit, which is what the kernel holds a registration to.
func (c *container) memlock(need grant.Memlock, pools packetPools) (string, []finding.Finding) {
	soft, hard, err := c.process.Memlock()
	if err != nil {
		return "", []finding.Finding{finding.NotChecked("memlock", "%v", err).WithFix("Allow getrlimit in the seccomp profile.")}
	}
	limit := bytesOf(soft)
	if soft >= math.MaxInt64 || need != grant.Inherit && soft >= uint64(need) {
		return limit, nil
	}
	if c.mayLockAll() {
		return limit + ", lifted by CAP_IPC_LOCK", nil
	}
	f := finding.New(finding.Error, "memlock-low", "memlock is %s, so registering more memory than that fails", limit).
		WithFix("In a pod, the driver's NRI plugin sets the class's memlock: run `fabricwire doctor` on the node. Under Podman or Docker, add --ulimit memlock=-1. IPC_LOCK helps only root.")
	if c.efa {
		f.Message += fmt.Sprintf("; libfabric registers %.0fMi for each card that a process uses, before any of the job's data",
			math.Ceil(float64(pools.registered)/(1<<20)))
	}
	if need == grant.Inherit && soft > runtimeMemlock && (!c.efa || soft > pools.registered) {
		f.Severity = finding.Warning
	}
	if hard > soft {
		f.Fix = "The hard limit is " + bytesOf(hard) + ": raise the soft one with `ulimit -l` before the job starts. " + f.Fix
	}
	return limit, []finding.Finding{f}
}

// mayLockAll reports whether the process has CAP_IPC_LOCK where it counts: in
// effect, and in the host's user namespace.
func (c *container) mayLockAll() bool {
	_, rest, _ := strings.Cut(hostfs.Optional(c.fsys, "proc/self/status"), "CapEff:")
	line, _, _ := strings.Cut(rest, "\n")
	effective, _ := strconv.ParseUint(strings.TrimSpace(line), 16, 64)
	mapping := strings.Join(strings.Fields(hostfs.Optional(c.fsys, "proc/self/uid_map")), " ")
	return effective&(1<<unix.CAP_IPC_LOCK) != 0 && (mapping == "" || mapping == "0 0 4294967295")
}

func (c *container) sharedMemory() []finding.Finding {
	const fix = "Mount an emptyDir with medium Memory at /dev/shm, or give Podman or Docker --shm-size."
	size, err := c.process.Size("/dev/shm")
	switch {
	case err != nil:
		return []finding.Finding{finding.NotChecked("/dev/shm", "%v", err).WithFix(fix)}
	case size == 0, size > runtimeShm: // 0 is a tmpfs without a limit
		return nil
	}
	return []finding.Finding{finding.New(finding.Warning, "shm-small", "/dev/shm holds %s, which NCCL and libfabric can outgrow between the processes of one node", bytesOf(size)).WithFix(fix)}
}
