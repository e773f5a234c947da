// Package probe reports what a process in a container can see and use.
package probe

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Unlimited is View.Memlock without a limit.
const Unlimited uint64 = unix.RLIM_INFINITY

// View is what a container has been given.
type View struct {
	UID int
	// Nodes are those in /dev/infiniband and /dev/neuron*, sorted by path.
	Nodes []Node
	// Mounts maps each mount point to "ro" or "rw".
	Mounts map[string]string
	// Memlock is the soft RLIMIT_MEMLOCK in bytes.
	Memlock uint64
	Env     []string
}

// Node is a device node.
type Node struct {
	Path         string
	Major, Minor uint32
	// Open is the name of the error from opening the node, or empty. A simulated device gives ENXIO,
	// since no kernel driver is behind it; one that the device cgroup denies gives EPERM.
	Open string
}

func (n Node) String() string { return fmt.Sprintf("%s %d:%d %s", n.Path, n.Major, n.Minor, n.Open) }

// Paths returns the paths of the nodes.
func (v View) Paths() []string {
	var paths []string
	for _, node := range v.Nodes {
		paths = append(paths, node.Path)
	}
	return paths
}

// Look returns this process's view.
func Look() (View, error) {
	view := View{UID: os.Getuid(), Env: os.Environ(), Mounts: map[string]string{}}
	var limit unix.Rlimit
	limitErr := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit)
	view.Memlock = limit.Cur

	mounts, mountsErr := os.ReadFile("/proc/self/mounts")
	for line := range strings.Lines(string(mounts)) {
		fields := strings.Fields(line)
		view.Mounts[fields[1]] = fields[3][:2]
	}

	verbs, verbsErr := filepath.Glob("/dev/infiniband/*")
	neurons, neuronsErr := filepath.Glob("/dev/neuron*")
	for _, path := range slices.Concat(verbs, neurons) {
		node, err := Examine(path)
		if err != nil {
			return view, err
		}
		view.Nodes = append(view.Nodes, node)
	}
	return view, errors.Join(limitErr, mountsErr, verbsErr, neuronsErr)
}

// Examine reads a node's numbers and tries to open it.
func Examine(path string) (Node, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return Node{}, fmt.Errorf("stat %s: %w", path, err)
	}
	node := Node{Path: path, Major: unix.Major(stat.Rdev), Minor: unix.Minor(stat.Rdev)}
	fd, err := unix.Open(path, unix.O_RDWR, 0)
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		node.Open = unix.ErrnoName(errno)
		return node, nil
	}
	return node, unix.Close(fd)
}
