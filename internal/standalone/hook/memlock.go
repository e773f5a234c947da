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
)

// maxState is far above any real state, whose annotations are its only long part.
const maxState = 16 << 20

// RaiseMemlock raises the limit of the container whose OCI state the runtime
// writes to input. It lowers nothing, and leaves a limit that the user gave alone.
//
// It uses no rights beyond its caller's. Where those do not reach, as under a
// rootless engine, it raises what it can and says so to note, so that the
// container still starts.
func RaiseMemlock(input io.Reader, limit grant.Memlock, note func(string)) error {
	state, err := readState(input)
	if err != nil {
		return fmt.Errorf("read the container's state, which an OCI runtime writes to standard input: %w", err)
	}
	given, err := configuresMemlock(state.Bundle)
	if err != nil {
		return fmt.Errorf("read the configuration of container %s: %w", state.ID, err)
	}
	if given {
		return nil
	}
	if err := raise(state.Pid, uint64(limit), note); err != nil {
		return fmt.Errorf("raise the memlock limit of container %s (process %d): %w", state.ID, state.Pid, err)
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

func configuresMemlock(bundle string) (bool, error) {
	data, err := os.ReadFile(filepath.Join(bundle, "config.json"))
	if err != nil {
		return false, err
	}
	var config struct {
		Process struct{ Rlimits []oci.POSIXRlimit }
	}
	if err := json.Unmarshal(data, &config); err != nil {
		return false, err
	}
	return slices.ContainsFunc(config.Process.Rlimits, func(r oci.POSIXRlimit) bool { return r.Type == "RLIMIT_MEMLOCK" }), nil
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
