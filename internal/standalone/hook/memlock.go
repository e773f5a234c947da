package hook

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/atomicfile"
)

// maxState is far above any real state, whose annotations are its only long part.
const maxState = 16 << 20

// Run serves the hook for the container whose OCI state the runtime writes to input. It raises the
// container's limit. It lowers nothing, and leaves alone a limit that the container's spec has.
//
// It uses no rights beyond its caller's. Where those do not reach, as under a
// rootless engine, it raises what it can and says so to note, so that the
// container still starts.
func (c Call) Run(input io.Reader, note func(string)) error {
	state, err := readState(input)
	if err != nil {
		return fmt.Errorf("read the container's state, which an OCI runtime writes to standard input: %w", err)
	}
	config, err := readConfig(state.Bundle)
	if err != nil {
		return fmt.Errorf("read the configuration of container %s: %w", state.ID, err)
	}
	if len(c.For) > 0 && !slices.ContainsFunc(config.Linux.Devices, func(d oci.LinuxDevice) bool { return slices.Contains(c.For, d.Path) }) {
		return nil
	}
	if c.HostNetwork {
		if err := checkHostNetwork(state.Pid); err != nil {
			return err
		}
	}
	if i := slices.IndexFunc(config.Process.Rlimits, func(r oci.POSIXRlimit) bool { return r.Type == grant.MemlockType }); i >= 0 {
		return c.tryLimit(config.Process.Rlimits[i].Hard)
	}
	err = raise(state.Pid, uint64(c.Limit), func(message string) {
		c.markCeiling()
		note(message)
	})
	if err != nil {
		return fmt.Errorf("raise the memlock limit of container %s (process %d): %w", state.ID, state.Pid, err)
	}
	return nil
}

// tryLimit finds out, on this process, whether the runtime will be able to set the hard limit
// in the container's spec. If not, the container fails either way.
func (c Call) tryLimit(hard uint64) error {
	var own unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &own); err != nil {
		return fmt.Errorf("read the runtime's memlock limit: %w", err)
	}
	if c.CeilingFile == "" || hard <= own.Max {
		return nil
	}
	if err := unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: own.Cur, Max: hard}); !errors.Is(err, unix.EPERM) {
		return nil
	}
	c.markCeiling()
	return fmt.Errorf("the container runtime may not raise memlock above its own hard limit of %s, which the next start gets; "+
		"set LimitMEMLOCK=infinity for the runtime's service", grant.Memlock(own.Max))
}

// markCeiling does its best: without the mark, the next container finds out the same.
func (c Call) markCeiling() {
	if c.CeilingFile != "" {
		_ = atomicfile.Create(c.CeilingFile, nil, 0o644)
	}
}

// checkHostNetwork compares the namespaces themselves, since containerd names one in the spec of a hostNetwork pod too.
func checkHostNetwork(pid int) error {
	own, ownErr := os.Stat("/proc/self/ns/net")
	other, err := os.Stat(fmt.Sprintf("/proc/%d/ns/net", pid))
	if err = errors.Join(ownErr, err); err != nil {
		return fmt.Errorf("check whether the container uses the host's network: %w", err)
	}
	if !os.SameFile(own, other) {
		return grant.ErrExclusiveNetns
	}
	return nil
}

func readState(input io.Reader) (oci.State, error) {
	var state oci.State
	limited := &io.LimitedReader{R: input, N: maxState}
	switch err := json.NewDecoder(limited).Decode(&state); {
	case err != nil && limited.N == 0:
		return state, fmt.Errorf("it is longer than %d MiB", maxState>>20)
	case errors.Is(err, io.EOF):
		return state, errors.New("it is empty")
	case err != nil:
		return state, err
	// At this stage runc says "creating" and crun "created".
	case state.Status != oci.StateCreating && state.Status != oci.StateCreated:
		return state, fmt.Errorf("the status is %.40q, and only a container that has not started is changed", state.Status)
	case state.Pid <= 0:
		return state, errors.New("it names no process")
	}
	return state, nil
}

// containerConfig is the part of a bundle's config.json that the hook reads.
type containerConfig struct {
	Process struct{ Rlimits []oci.POSIXRlimit }
	Linux   struct{ Devices []oci.LinuxDevice }
}

func readConfig(bundle string) (config containerConfig, err error) {
	data, err := os.ReadFile(filepath.Join(bundle, "config.json"))
	if err == nil {
		err = json.Unmarshal(data, &config)
	}
	return config, err
}

func raise(pid int, limit uint64, note func(string)) error {
	if err := checkContained(pid); err != nil {
		return err
	}
	var old unix.Rlimit
	if err := unix.Prlimit(pid, unix.RLIMIT_MEMLOCK, nil, &old); err != nil {
		return err
	}
	wanted := unix.Rlimit{Cur: max(old.Cur, limit), Max: max(old.Max, limit)}
	err := unix.Prlimit(pid, unix.RLIMIT_MEMLOCK, &wanted, nil)
	if !errors.Is(err, unix.EPERM) || wanted.Max == old.Max {
		return err
	}
	note(fmt.Sprintf("memlock is %d bytes, the runtime's hard limit, since it lacks CAP_SYS_RESOURCE; raise that limit on the host", old.Max))
	return unix.Prlimit(pid, unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: old.Max, Max: old.Max}, nil)
}

// checkContained refuses a process in the caller's own mount namespace. It compares
// mount ids, which differ between namespaces and, unlike /proc/PID/ns, anyone may read.
func checkContained(pid int) error {
	own, err := firstMountID("self")
	if err != nil {
		return err
	}
	other, err := firstMountID(fmt.Sprint(pid))
	if err == nil && own == other {
		return errors.New("that process is not in a container")
	}
	return err
}

func firstMountID(process string) (string, error) {
	mounts, err := os.ReadFile("/proc/" + process + "/mountinfo")
	id, _, _ := bytes.Cut(mounts, []byte(" "))
	return string(id), err
}
