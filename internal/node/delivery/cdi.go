package delivery

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"time"

	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/internal/doctor"
	"github.com/fabricwire/fabricwire/internal/host/wake"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

const (
	probePatience = 2 * time.Second
	// Each probe makes a runtime read all vendors' specs, so a node that works is probed less often.
	closedInterval, openInterval = 3 * time.Second, 15 * time.Second
	// missLimit lets a restart of the runtime pass.
	missLimit = 3
)

var stopped = finding.New(finding.Error, "cdi-disabled", "the container runtime has stopped reading CDI specs, so no container can be given a device").
	WithFix("Check that it runs, with enable_cdi = true. In containerd 1.7 a drop-in replaces the whole CRI section.")

// verdict says whether the runtime reads specs.
//
// Silence alone proves nothing: a runtime follows the directory only if that existed when it
// started, or once it has injected a device. Nor does a reader, which may be Docker. So the configuration
// decides at first, and after that only a change in who reads counts.
type verdict struct {
	fault finding.Finding
	// doubted is true if the next reader is reason enough to drop the fault.
	doubted bool
	// expected is true once the runtime is known to have found the directory, and misses counts its silences since.
	expected bool
	misses   int
}

// next takes a probe's result, and whether the runtime has restarted since the last.
func (v verdict) next(read, restarted bool) verdict {
	v.expected = v.expected || read || restarted
	if read {
		if v.doubted || restarted {
			v.fault = finding.Finding{}
		}
		v.misses = 0
		return v
	}
	if v.doubted = true; v.expected {
		v.misses++
	}
	if v.misses >= missLimit && v.fault.Code == "" {
		v.fault = stopped
	}
	return v
}

// CDI follows whether the runtime reads specs. Set its fields, call Judge, and then Run it.
type CDI struct {
	Dir, NRISocket string
	// View names the pod's copy of the configuration, which a restart of its container does not renew.
	// What the probes have shown since the copy was made is kept in StateDir.
	StateDir, View string

	verdict      verdict
	offByDefault bool
	// socketMade tells one run of the runtime from the next, where NRI is on.
	socketMade time.Time
}

func (c *CDI) verdictFile() string { return filepath.Join(c.StateDir, "cdi-verdict") }

// What probes have shown of the copy: that it is wrong either way, or that it was right and so any later reader is new.
const opened, closed, confirmed = "opened", "closed", "confirmed"

// record is the content of that file.
func (c *CDI) record(shown string) string { return c.View + " " + shown + "\n" }

// Judge starts from what the configuration says, and returns the fault, if there is one.
func (c *CDI) Judge(ctx context.Context, configured doctor.Delivery) finding.Finding {
	// A process that was killed may have left a probe.
	_ = cdi.Dir(c.Dir).Sync(nil, probePrefix)
	c.verdict, c.offByDefault = verdict{fault: configured.Fault, doubted: configured.Guessed}, configured.OffByDefault
	c.restarted()
	switch kept, _ := os.ReadFile(c.verdictFile()); string(kept) {
	case c.record(opened):
		c.verdict = verdict{doubted: true, expected: true}
	case c.record(closed):
		c.verdict = verdict{fault: cmp.Or(configured.Fault, stopped), doubted: true}
	case c.record(confirmed):
		c.verdict.doubted = true
	}
	if c.verdict.fault.Code != "" {
		c.probe(ctx)
	}
	return c.verdict.fault
}

// Run tells changed of each change to the fault. It returns when ctx ends, or when there is nothing to follow.
func (c *CDI) Run(ctx context.Context, changed func(finding.Finding)) {
	for c.offByDefault || c.verdict.fault.Code != "" {
		before, interval := c.verdict.fault, openInterval
		if before.Code != "" || c.verdict.misses > 0 {
			interval = closedInterval
		}
		if !wake.Sleep(ctx, interval) {
			return
		}
		if c.probe(ctx); c.verdict.fault != before {
			changed(c.verdict.fault)
		}
	}
}

func (c *CDI) probe(ctx context.Context) {
	read, err := isRead(ctx, c.Dir, probePatience)
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot tell whether the runtime reads CDI specs")
		return
	}
	before := c.verdict
	c.verdict = before.next(read, c.restarted())
	var shown string
	switch changed := c.verdict.fault != before.fault; {
	case changed && read:
		shown = opened
	case changed:
		shown = closed
	case c.verdict.doubted && !before.doubted:
		shown = confirmed
	default:
		return
	}
	// Without the file, a restart goes by the configuration again.
	_ = os.WriteFile(c.verdictFile(), []byte(c.record(shown)), 0o664)
}

func (c *CDI) restarted() bool {
	info, err := os.Stat(c.NRISocket)
	if err != nil || info.ModTime().Equal(c.socketMade) {
		return false
	}
	c.socketMade = info.ModTime()
	return true
}
