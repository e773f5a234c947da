package check

import (
	"cmp"
	"math"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/settings"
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
func (c *container) memlock(need grant.Memlock) (string, []finding.Finding) {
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
	if need == grant.Inherit && soft > runtimeMemlock {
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

func (c *container) hugePages(job settings.Job) []finding.Finding {
	if !c.efa || job.HugePagesOff() {
		return nil
	}
	limit := cmp.Or(hostfs.Optional(c.fsys, "sys/fs/cgroup/hugetlb.2MB.max"), hostfs.Optional(c.fsys, "sys/fs/cgroup/hugetlb/hugetlb.2MB.limit_in_bytes"))
	free, err := hostfs.Attribute(c.fsys, "sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages")
	f := finding.New(finding.Warning, "huge-pages-unavailable", "this container may use no 2 MiB huge pages, which libfabric wants for EFA's buffers").
		WithFix("Request hugepages-2Mi for the container, or set FI_EFA_USE_HUGE_PAGE=0.")
	switch {
	case limit == "0":
	case err != nil:
		f = finding.NotChecked("huge pages", "%v", err).WithFix("Check that /sys is mounted, and that the kernel has 2 MiB huge pages.")
	case free == "0":
		f.Message = "the node has no free 2 MiB huge pages, which libfabric wants for EFA's buffers"
		f.Fix = "Raise vm.nr_hugepages on the node, or set FI_EFA_USE_HUGE_PAGE=0."
	default:
		return nil
	}
	return []finding.Finding{f}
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
