// Package check tells, from inside a container, whether this process can really
// use RDMA. It finds the faults after which a job fails or falls back to TCP.
package check

import (
	"maps"
	"slices"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api/selection"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// Process is what the kernel says to this process, beyond its files.
type Process interface {
	// Open opens a device node for reading and writing, as libibverbs does, and closes it.
	Open(path string) error
	// Ask requests a context from the EFA behind a node, as libibverbs does next. That takes a command to the card.
	Ask(path string) (Answer, error)
	// Memlock returns RLIMIT_MEMLOCK.
	Memlock() (soft, hard uint64, err error)
	// Size returns the bytes of the file system that holds path.
	Size(path string) (uint64, error)
	LookupEnv(name string) (string, bool)
}

// Needs are what the job asks for. The zero value suits most jobs.
type Needs struct {
	// Devices is the least number of usable devices; there must be one in any case.
	Devices int
	// Memlock is the least limit, if the job knows it.
	Memlock grant.Memlock
	// Cards leaves out those that are not the job's, though its container can see them.
	Cards selection.Filter
	// Ignore lists codes whose findings become info.
	Ignore []string
}

// Report is what a container has, and what is wrong with it.
type Report struct {
	Nodes    []Node            `json:"nodes"`
	Memlock  string            `json:"memlock,omitempty"`
	Findings []finding.Finding `json:"findings"`
}

// container is everything that the checks look at.
type container struct {
	fsys    *nodefs.FS
	process Process
	cards   selection.Filter
	sysfs   device.Snapshot
	nodes   []Node
	// devices are those behind the container's own verbs nodes.
	devices []device.Device
	// efa and other say which kinds of device the job has.
	efa, other bool
	stack      *stack
	// ncclConf has the variables of NCCL's files that the environment does not override.
	ncclConf map[string]fileSetting
}

// Run checks the container whose files are fsys.
func Run(fsys *nodefs.FS, process Process, needs Needs) Report {
	c := &container{fsys: fsys, process: process, cards: needs.Cards}
	findings := c.survey()
	findings = append(findings, c.askEFAs()...)
	c.ncclConf = c.inEffect(readNCCLConf(fsys, c.getenv))
	c.stack = c.loadStack()
	if c.stack.nccl == nil {
		maps.DeleteFunc(c.ncclConf, func(name string, _ fileSetting) bool { return !forNCCL(name) })
	}
	job := c.job()
	pools := c.packetPools(job)
	limit, memlock := c.memlock(needs.Memlock, pools)
	findings = slices.Concat(findings, c.judgeNodes(needs.Devices), c.ports(), c.alignment(), memlock,
		c.libraries(), c.environment(job), c.mcaFiles(job), c.hugePages(job, pools), c.sharedMemory())
	for i, f := range findings {
		if slices.Contains(needs.Ignore, f.Code) {
			findings[i].Severity = finding.Info
		}
	}
	return Report{Nodes: append([]Node{}, c.nodes...), Memlock: limit, Findings: append([]finding.Finding{}, findings...)}
}
