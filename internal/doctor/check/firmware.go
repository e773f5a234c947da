package check

import (
	"errors"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// askEFAs asks all at once, because the driver waits 30 s for a card that has just stopped. libfabric opens foreign ones too.
func (c *container) askEFAs() (findings []finding.Finding) {
	errs := make([]error, len(c.nodes))
	var asking sync.WaitGroup
	for i := range c.nodes {
		if n := &c.nodes[i]; c.efa && n.isEFA() && n.Openable && n.listed && n.stale == "" {
			asking.Go(func() { n.answer, errs[i] = c.process.Ask(n.Path) })
		}
	}
	asking.Wait()
	for i, err := range errs {
		n := &c.nodes[i]
		errno, _ := errors.AsType[syscall.Errno](err)
		switch {
		case err == nil:
		case slices.Contains([]syscall.Errno{0, unix.EOPNOTSUPP, unix.EINVAL, unix.EACCES, unix.EPERM}, errno):
			// These refuse the form of the question, and a library may have another.
			findings = append(findings, finding.NotChecked("whether "+n.IBName+" answers", "%v", err).WithFix("See whether `fi_info -p efa` lists it."))
		default:
			n.unresponsive = true
			f := finding.New(finding.Error, "device-unresponsive", "%s opens, but its card %s gives no context: %s (%v); libfabric then drops every EFA",
				n.Path, n.IBName, unix.ErrnoName(errno), errno).WithFix("Run `fabricwire doctor` on the node, and the job on another.")
			if errno == unix.EAGAIN {
				f.Fix = "Raise hca_handle in the rdma.max of the container's cgroup."
			}
			findings = append(findings, f)
		}
	}
	return findings
}
