package delivery

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// Memlock knows which limit a container starts with, and how far the runtime may raise that.
//
// A runtime that lacks CAP_SYS_RESOURCE fails every container whose limit is above its own. That shows
// beforehand only for a rootless one. Otherwise the first holder's hook finds out, and leaves a file.
type Memlock struct {
	own         grant.Baseline
	rootless    bool
	ceilingFile string
	program     *program
}

// NewMemlock keeps its files in dir, which has the same path on the host. It runs no hook unless useHook is true.
func NewMemlock(host fs.FS, dir string, origin grant.Origin, useHook bool) (*Memlock, error) {
	var own unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &own); err != nil {
		return nil, fmt.Errorf("read the memlock limit: %w", err)
	}
	ids, err := os.ReadFile("/proc/self/uid_map")
	m := &Memlock{
		own:         grant.Baseline{Soft: uint64(grant.MemlockOf(own.Cur)), Hard: own.Max, Origin: origin},
		rootless:    err == nil && !slices.Equal(strings.Fields(string(ids)), []string{"0", "0", "4294967295"}),
		ceilingFile: filepath.Join(dir, "memlock-ceiling"),
		program:     newProgram(host, dir, useHook),
	}
	// The runtime may have been mended since the last process.
	if err := os.Remove(m.ceilingFile); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return m, nil
}

// Baseline returns the limit that this process has, like any container that nothing adjusts.
func (m *Memlock) Baseline() grant.Baseline { return m.own }

// Limit returns the most that a container can have of what it wants, and if that is less, the reason.
func (m *Memlock) Limit(want uint64) (uint64, *finding.Finding) {
	if want <= m.own.Hard {
		return want, nil
	}
	if _, err := os.Lstat(m.ceilingFile); err != nil && !m.rootless {
		return want, nil
	}
	return m.own.Hard, new(finding.New(finding.Error, "memlock-limited",
		"the container runtime may not raise memlock above its own hard limit of %s, so containers get that instead of %s",
		grant.Memlock(m.own.Hard), grant.Memlock(want)).WithFix("Set LimitMEMLOCK=infinity for the runtime's service."))
}

// Findings say why a holder with these needs would get less.
func (m *Memlock) Findings(status Status, needs []Need) []finding.Finding {
	var want grant.Memlock
	for _, need := range needs {
		want = max(want, need.Memlock)
	}
	if m.own.Origin == grant.Configured && uint64(want) > m.own.Soft {
		return []finding.Finding{finding.New(finding.Error, "memlock-not-raised",
			"holders keep a memlock limit of %d bytes, because the runtime's configuration gives that to every container", m.own.Soft).
			WithFix("Remove the limit from containerd's base_runtime_spec or CRI-O's default_ulimits, or make it unlimited. " +
				"Then restart the runtime and replace the driver's pod.")}
	}
	if _, limited := m.Limit(uint64(want)); limited != nil {
		return []finding.Finding{*limited}
	}
	if _, err := m.Backstop(status, needs); err != nil && uint64(want) > m.own.Soft {
		return []finding.Finding{finding.New(finding.Error, "memlock-not-raised",
			"holders keep the runtime's memlock limit of %s, because NRI is off and %v", grant.Memlock(m.own.Soft), err).
			WithFix("Enable NRI in the container runtime, or set LimitMEMLOCK=infinity for the runtime's service.")}
	}
	return nil
}
