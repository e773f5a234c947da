package diagnose

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"slices"
	"strconv"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/finding"
)

// InstallerFailed is the code of the finding that quotes the EFA installer.
const InstallerFailed = "efa-installer-failed"

const (
	logLimit = 256 << 20
	// causeWindow is how many lines before a failure its cause may stand.
	causeWindow = 300
)

// installerLogs are in order of authority: the first that tells of a run decides.
var installerLogs = []string{"var/log/cloud-init-output.log", "var/log/cloud-init-output.log.1", "var/log/cloud-init.log"}

// logMark is a phrase that matters in a log. Only the phrase is ever quoted,
// never its line: user data run under `set -x` leaves secrets in these logs.
type logMark struct {
	// hint is in every match, in lower case. It spares most lines the pattern.
	hint    string
	pattern *regexp.Regexp
	// cause and fix are set for a phrase that explains a failure.
	cause, fix string
	// fatal is set for the installer's last words, which count only within a run.
	fatal bool
}

func mark(hint, pattern, cause, fix string) *logMark {
	return &logMark{hint: hint, pattern: regexp.MustCompile("(?i)" + pattern), cause: cause, fix: fix}
}

func fatal(m *logMark) *logMark {
	m.fatal = true
	return m
}

const (
	diskFull   = "the disk was full"
	diskFix    = "Grow the root file system before the installer runs, or use an image that has the driver"
	noHeaders  = "the kernel's headers were missing"
	headersFix = "Install the headers of the running kernel"
	networkFix = "Give the node a route to its package repositories, or use an image that has the driver"
)

var (
	runStarted = mark("elastic fabric", `Starting Amazon Elastic Fabric Adapter Installation Script`, "", "")
	// User data often echoes nearly these words whatever the installer did.
	runSucceeded = mark("efa installation", `EFA installation complete\.`, "", "")
	runFailed    = mark("efa", `(Error: )?failed to install (the )?EFA( packages| driver| kernel module)?(, exiting)?|EFA installation failed`, "", "")

	logMarks = []*logMark{
		runStarted, runSucceeded, runFailed,
		mark("filesystem", `(needs|At least) [0-9]{1,9} ?[KMG]i?B (more space )?(needed )?on the /[\w/.-]{0,40} filesystem`, diskFull, diskFix),
		mark("space", `No space left on device|You don't have enough free space`, diskFull, diskFix),
		mark("kernel header", `kernel headers for kernel [\w.+-]{1,64} cannot be found`, noHeaders, headersFix),
		mark("kernel-devel", `(No package|No match for argument:|Unable to find a match:) kernel-devel`, noHeaders, headersFix),
		mark("bad return status", `Bad return status for module build`, "the kernel module did not build", "Use an installer version that supports this kernel"),
		mark("lock", `Could not get lock|Another app is currently holding the yum lock`, "the package manager was locked", "Make the script wait for other package installs"),
		mark("resolv", `Could not resolve host|Temporary failure resolving`, "a package repository was out of reach", networkFix),
		mark("repo", `Cannot find a valid baseurl for repo|Failed to download metadata for repo`, "a package repository was out of reach", networkFix),
		fatal(mark("third-party", `failed to install third-party dependencies`, "", "")),
		fatal(mark("kernel header", `kernel header of the current kernel version cannot be installed`, noHeaders, headersFix)),
		fatal(mark("unsupported operating", `Unsupported operating system`, "it does not support this operating system", "Use a system that it supports, or the kernel's own efa module")),
		fatal(mark("unknown package", `unknown package found`, "two versions were unpacked into one directory", "Unpack the installer into an empty directory")),
		fatal(mark("installer directory", `Please cd into the installer directory`, "it was started from another directory", "Make the script change to the installer's directory")),
		fatal(mark("ping test", `but a ping test failed`, "its test of the device failed", "Check the security group with `fabricwire doctor --security-groups`")),
	}
)

// logPhrase is a mark as it stands in a log.
type logPhrase struct {
	*logMark
	line, column int
	text         string
}

// phrasesIn keeps the order of the text, since a program that ends its lines with
// carriage returns puts a whole run on one.
func phrasesIn(text []byte, line int) (phrases []logPhrase) {
	lower := bytes.ToLower(text)
	for _, m := range logMarks {
		if bytes.Contains(lower, []byte(m.hint)) {
			for _, at := range m.pattern.FindAllIndex(text, -1) {
				phrases = append(phrases, logPhrase{m, line, at[0], string(text[at[0]:at[1]])})
			}
		}
	}
	slices.SortStableFunc(phrases, func(a, b logPhrase) int { return a.column - b.column })
	return phrases
}

// readLog calls found for each phrase. A line longer than its buffer, such as a
// progress bar, is read in pieces.
func readLog(r io.Reader, found func(logPhrase)) error {
	limited := &io.LimitedReader{R: r, N: logLimit + 1}
	reader := bufio.NewReaderSize(limited, 64<<10)
	for line := 1; ; {
		piece, err := reader.ReadSlice('\n')
		for _, p := range phrasesIn(piece, line) {
			found(p)
		}
		switch {
		case limited.N == 0:
			return fmt.Errorf("it is longer than %d MiB", logLimit>>20)
		case err == nil:
			line++
		case errors.Is(err, io.EOF):
			return nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return err
		}
	}
}

// installerRun is how the last run in a log ended.
type installerRun struct {
	succeeded      bool
	failure, cause logPhrase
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
	return run, err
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
	f := finding.New(finding.Error, InstallerFailed, "the EFA installer failed (%q)", r.failure.text).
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
