package doctor

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"

	"github.com/fabricwire/fabricwire/internal/host/textfile"
)

const logLimit = 256 << 20

// installerLogs are in order of authority: the first that tells of a run decides.
var installerLogs = []string{"var/log/cloud-init-output.log", "var/log/cloud-init-output.log.1", "var/log/cloud-init.log"}

// logMark is a phrase that matters in a log. Only the phrase is ever quoted,
// never its line: user data run under `set -x` leaves secrets in these logs.
type logMark struct {
	// hint is lower-case text that every match contains. The pattern is tried only on lines that have it.
	hint    string
	pattern *regexp.Regexp
	// cause and fix are set for a phrase that explains a failure.
	cause, fix string
	// fatal marks a message with which the installer exits. It counts only after a run has started.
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
	limited := &io.LimitedReader{R: textfile.NewReader(r), N: logLimit + 1}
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
