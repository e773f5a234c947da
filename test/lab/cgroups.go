package lab

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// hierarchy is one mounted cgroup hierarchy.
type hierarchy struct {
	dir string
	// controllers is empty for cgroup v2.
	controllers string
	// own is this process's cgroup.
	own string
}

func hierarchies() ([]hierarchy, error) {
	if _, err := os.Stat(filepath.Join(cgroupRoot, "cgroup.controllers")); err == nil {
		// A v2 cgroup with processes cannot hand controllers down, so the lab's goes under the root.
		return []hierarchy{{dir: cgroupRoot}}, nil
	}
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var mounted []hierarchy
	for line := range strings.SplitSeq(strings.TrimSpace(string(membership)), "\n") {
		fields := strings.SplitN(line, ":", 3)
		name := strings.TrimPrefix(fields[1], "name=")
		if name == "" {
			name = "unified"
		}
		h := hierarchy{dir: filepath.Join(cgroupRoot, name), controllers: fields[1], own: fields[2]}
		if _, err := os.Stat(filepath.Join(h.dir, h.own, "cgroup.procs")); err == nil {
			mounted = append(mounted, h)
		}
	}
	return mounted, nil
}

// cgroups are the directories of one lab or added node, one in each hierarchy.
type cgroups []string

func createCgroups() (cgroups, error) {
	mounted, err := hierarchies()
	if err != nil {
		return nil, err
	}
	name := "fabricwire-lab-" + rand.Text()[:8]
	var created cgroups
	for _, h := range mounted {
		parent := filepath.Join(h.dir, h.own)
		dir := filepath.Join(parent, name)
		if err := os.Mkdir(dir, 0o755); err != nil {
			return created, fmt.Errorf("create the lab's cgroup: %w", err)
		}
		created = append(created, dir)
		if h.controllers != "cpuset" {
			continue
		}
		// A v1 cpuset starts with no CPUs, and takes no process until it has some.
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			value, err := os.ReadFile(filepath.Join(parent, file))
			if err != nil {
				return created, err
			}
			if err := os.WriteFile(filepath.Join(dir, file), value, 0o644); err != nil {
				return created, err
			}
		}
	}
	return created, nil
}

func (c cgroups) add(pid int) error {
	for _, dir := range c {
		if err := os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0o644); err != nil {
			return err
		}
		// The scheduler weighs a cgroup like one process by default, and this one holds a whole cluster.
		if shares := filepath.Join(dir, "cpu.shares"); unix.Access(shares, unix.W_OK) == nil {
			if err := os.WriteFile(shares, []byte("6144"), 0o644); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c cgroups) remove() error {
	var dirs []string
	var errs []error
	for _, root := range c {
		errs = append(errs, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return err
		}))
	}
	deadline := time.Now().Add(30 * time.Second)
	for _, dir := range slices.Backward(dirs) {
		// A cgroup stays busy for a moment after its last process has been reaped.
		err := os.Remove(dir)
		for ; errors.Is(err, unix.EBUSY) && time.Now().Before(deadline); err = os.Remove(dir) {
			time.Sleep(20 * time.Millisecond)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// confineCgroups makes this process's cgroups look like the roots, so that whatever the kubelet and
// containerd create lies beneath them.
func confineCgroups() error {
	mounted, err := hierarchies()
	if err != nil {
		return err
	}
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("create a cgroup namespace: %w", err)
	}
	if err := mount("tmpfs", cgroupRoot, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	for _, h := range mounted {
		fstype, options := "cgroup", h.controllers
		if options == "" {
			fstype = "cgroup2"
		} else if strings.HasPrefix(options, "name=") {
			options = "none," + options
		}
		if err := mount(fstype, h.dir, fstype, 0, options); err != nil {
			return err
		}
		if h.dir == cgroupRoot {
			return leaveRootCgroup()
		}
	}
	return nil
}

// leafCgroup holds the processes of a v2 root.
const leafCgroup = "init"

// procsFiles returns the files through which a process joins one that has called confineCgroups in c.
func (c cgroups) procsFiles() (files []string) {
	for _, dir := range c {
		if leaf := filepath.Join(dir, leafCgroup); unix.Access(leaf, unix.F_OK) == nil {
			dir = leaf
		}
		files = append(files, filepath.Join(dir, "cgroup.procs"))
	}
	return files
}

// leaveRootCgroup empties the namespace's v2 root, so that runc can enable controllers in it.
func leaveRootCgroup() error {
	leaf := filepath.Join(cgroupRoot, leafCgroup)
	if err := os.Mkdir(leaf, 0o755); err != nil {
		return err
	}
	return cgroups{leaf}.add(os.Getpid())
}
