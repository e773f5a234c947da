package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"time"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// causeWindow is how many lines before a failure its cause may stand.
const causeWindow = 300

// installerSilence is how long a run may print nothing, as while it builds the kernel module, before it counts as dead.
const installerSilence = 2 * time.Minute

// installerRun is how the last run in a log ended.
type installerRun struct {
	succeeded      bool
	failure, cause logPhrase
	// unfinished is true if a run has started since, and the log does not show its end.
	unfinished bool
}

func lastRun(fsys fs.FS, name string) (run installerRun, err error) {
	f, err := fsys.Open(name)
	if err != nil {
		return run, err
	}
	defer func() { _ = f.Close() }()
	var running bool
	var cause logPhrase
	err = readLog(f, func(p logPhrase) {
		if p.cause != "" {
			cause = p
		}
		switch {
		case p.logMark == runStarted:
			running, cause = true, logPhrase{}
		case p.logMark == runSucceeded:
			running, cause, run = false, logPhrase{}, installerRun{succeeded: true}
		case p.logMark == runFailed, p.fatal && running:
			running, run = false, installerRun{failure: p}
			if p.line-cause.line <= causeWindow {
				run.cause = cause
			}
		}
	})
	run.unfinished = running
	return run, err
}

// InstallerRuns reports whether the EFA installer seems to be at work on a node that has no verbs device yet.
func InstallerRuns(fsys fs.FS) bool {
	if cards, _ := hostfs.Names(fsys, "sys/class/infiniband"); len(cards) > 0 {
		return false
	}
	info, err := fs.Stat(fsys, installerLogs[0])
	if err != nil || time.Since(info.ModTime()) > installerSilence {
		return false
	}
	run, _ := lastRun(fsys, installerLogs[0])
	return run.unfinished
}

func installer(fsys fs.FS, s device.Snapshot) []finding.Finding {
	usable, unusable := countEFAs(s)
	var unread []finding.Finding
	absent := 0
	for _, name := range installerLogs {
		run, err := lastRun(fsys, name)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			absent++
		case err != nil:
			unread = append(unread, unreadable("EFA installer", name, err))
		case run.succeeded:
			return unread
		case run.failure.logMark != nil:
			return append(unread, run.finding(name, usable))
		}
	}
	if absent == len(installerLogs) && usable+unusable > 0 {
		return []finding.Finding{unreadable("EFA installer", installerLogs[0], fs.ErrNotExist)}
	}
	return unread
}

func (r installerRun) finding(name string, usable int) finding.Finding {
	f := finding.New(finding.Error, "efa-installer-failed", "the EFA installer failed (%q)", r.failure.text).
		WithFix("Read the log before this line for the cause, then run the installer again or replace the node.")
	f.File, f.Line = "/"+name, r.failure.line
	if r.cause.logMark != nil {
		quote := strconv.Quote(r.cause.text)
		if r.cause != r.failure {
			quote += ", then " + strconv.Quote(r.failure.text)
		}
		f.Message = fmt.Sprintf("the EFA installer failed because %s (%s)", r.cause.cause, quote)
		f.Fix = r.cause.fix + "; then run the installer again or replace the node."
	}
	if usable > 0 {
		f.Severity = finding.Info
		f.Message += ", but the kernel's EFA driver works, and containers need nothing else from the host"
	}
	return f
}
