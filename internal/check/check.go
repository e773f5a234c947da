// Package check tells, from inside a container, whether this process can really
// use RDMA. It finds the faults after which a job fails or falls back to TCP.
package check

import (
	"fmt"
	"io"
	"io/fs"
	"slices"
	"text/tabwriter"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/finding"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/text"
)

// Process is what the kernel says to this process, beyond its files.
type Process interface {
	// Open opens a device node for reading and writing, as libibverbs does, and closes it.
	Open(path string) error
	// Memlock returns RLIMIT_MEMLOCK.
	Memlock() (soft, hard uint64, err error)
	// Size returns the bytes of the file system that holds path.
	Size(path string) (uint64, error)
	Getenv(name string) string
}

// Needs are what the job asks for. The zero value suits most jobs.
type Needs struct {
	// Devices is the least number of usable devices; there must be one in any case.
	Devices int
	// Memlock is the least limit, if the job knows it.
	Memlock grant.Memlock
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
	fsys    fs.FS
	process Process
	sysfs   device.Snapshot
	nodes   []Node
	// devices are those behind the container's own verbs nodes.
	devices []device.Device
	// efa and other say which kinds of device the job has.
	efa, other bool
}

// Run checks the container whose files are fsys.
func Run(fsys fs.FS, process Process, needs Needs) Report {
	c := &container{fsys: fsys, process: process}
	findings := c.survey()
	limit, memlock := c.memlock(needs.Memlock)
	findings = slices.Concat(findings, c.judgeNodes(needs.Devices), c.ports(), memlock,
		c.libraries(), c.environment(), c.hugePages(), c.sharedMemory())
	for i, f := range findings {
		if slices.Contains(needs.Ignore, f.Code) {
			findings[i].Severity = finding.Info
		}
	}
	return Report{Nodes: append([]Node{}, c.nodes...), Memlock: limit, Findings: append([]finding.Finding{}, findings...)}
}

// Print writes the report for a person.
func (r Report) Print(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if len(r.Nodes) > 0 {
		_, _ = fmt.Fprintln(table, "NODE\tVERBS NAME\tTYPE\tGRANTED\tVISIBLE\tOPEN")
	}
	for _, n := range r.Nodes {
		granted, open := "unknown", "-"
		if n.Granted != nil {
			granted = yesNo(*n.Granted)
		}
		if n.Openable {
			open = "ok"
		} else if n.Visible {
			open = n.Errno
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", cell(n.Path), cell(n.IBName), cell(string(n.Type)), granted, yesNo(n.Visible), open)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := fmt.Fprintf(w, "memlock: %s\ncheck: %s\n%s", cell(r.Memlock), finding.Summary(r.Findings), finding.List(r.Findings, "  "))
	return err
}

func cell(s string) string {
	if s == "" {
		return "-"
	}
	return text.Plain(s)
}

func yesNo(b bool) string {
	if b {
		return "yes"
	}
	return "no"
}
