package check

import (
	"math"
	"path"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/settings"
)

const (
	hugePage    = 2 << 20
	hugePageDir = "sys/kernel/mm/hugepages/hugepages-2048kB/"

	sendPackets, receivePackets = 4096, 8192
	// packetBytes is what libfabric 1.17 pins for a packet of 8,928 bytes. 2.6 pins 64 more, which fit in the same huge pages.
	packetBytes = 9024
)

// packetPools is the memory of the two pools, for sending and for receiving, that libfabric's efa provider has for each endpoint.
type packetPools struct {
	// registered counts against memlock. Of that, huge is in huge pages, and wanted would be if there were enough.
	registered, huge, wanted uint64
}

// packetPools follows libfabric, which maps each pool as huge pages if it can, and as small ones otherwise.
// A mapping is held to what the node has free and to the cgroup's limit on reservations.
func (c *container) packetPools(job settings.Job) (p packetPools) {
	free, _ := c.freeHugePages() // hugePages reports the error.
	available := min(free*hugePage, c.hugePageLimit("rsvd."))
	count := func(name string, most uint64) uint64 {
		value, _ := c.lookupSetting(name)
		return min(most, number(value, most))
	}
	for _, packets := range []uint64{count("FI_EFA_TX_SIZE", sendPackets), count("FI_EFA_RX_SIZE", receivePackets)} {
		size := (packets + 1) * packetBytes
		rounded := (size + hugePage - 1) / hugePage * hugePage
		if !job.HugePagesOff() && size >= hugePage && p.huge+rounded <= available {
			size = rounded
			p.huge += size
		}
		p.registered += size
		p.wanted += rounded
	}
	return p
}

func (c *container) freeHugePages() (uint64, error) {
	count, err := hostfs.Attribute(c.fsys, hugePageDir+"free_hugepages")
	free := number(count, 0)
	return free - min(free, number(hostfs.Optional(c.fsys, hugePageDir+"resv_hugepages"), 0)), err
}

// hugePages judges the cgroup's limit on use, which is enforced only when a page is touched, with SIGBUS.
func (c *container) hugePages(job settings.Job, pools packetPools) []finding.Finding {
	if !c.efa || job.HugePagesOff() {
		return nil
	}
	free, err := c.freeHugePages()
	if err != nil {
		return []finding.Finding{finding.NotChecked("huge pages", "%v", err).WithFix("Check that /sys is mounted, and that the kernel has 2 MiB huge pages.")}
	}
	usable := c.hugePageLimit("")
	without := "."
	if job.Libfabric.HasHugePageSwitch() {
		without = ", or set FI_EFA_USE_HUGE_PAGE=0."
	}
	f := finding.New(finding.Warning, "huge-pages-unavailable", "this container may use no 2 MiB huge pages, which libfabric wants for EFA's buffers").
		WithFix("Request hugepages-2Mi for the container, at least " + bytesOf(pools.wanted) + " for each process and card" + without)
	switch {
	case pools.huge > usable:
		f.Message = "libfabric dies of SIGBUS: it maps " + bytesOf(pools.huge) + " of the node's free huge pages, and this container may use " + bytesOf(usable)
		// In an image without libfabric, this is not the container that runs the job, and its limits are its own.
		if c.stack.efaProvider != nil {
			f.Severity = finding.Error
		}
	case job.DeclinesHugePages():
		return nil
	case usable == 0:
	case free == 0:
		f.Message = "the node has no free 2 MiB huge pages, which libfabric wants for EFA's buffers"
		f.Fix = "Raise vm.nr_hugepages on the node" + without
	default:
		return nil
	}
	return []finding.Finding{f}
}

// hugePageLimit returns the lowest limit of a kind on the process's cgroup, and on those above it that the container sees.
func (c *container) hugePageLimit(kind string) uint64 {
	cgroups := []string{"/"}
	for line := range strings.Lines(hostfs.Optional(c.fsys, "proc/self/cgroup")) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 && (fields[1] == "" || fields[1] == "hugetlb") {
			for dir := path.Join("/", fields[2]); dir != "/"; dir = path.Dir(dir) {
				cgroups = append(cgroups, dir)
			}
		}
	}
	limit := uint64(math.MaxUint64)
	for _, dir := range cgroups {
		file := path.Join(dir, "hugetlb.2MB."+kind)
		for _, name := range []string{"sys/fs/cgroup" + file + "max", "sys/fs/cgroup/hugetlb" + file + "limit_in_bytes"} {
			limit = min(limit, number(hostfs.Optional(c.fsys, name), limit))
		}
	}
	return limit
}

func number(text string, otherwise uint64) uint64 {
	if n, err := strconv.ParseUint(text, 10, 64); err == nil {
		return n
	}
	return otherwise
}
