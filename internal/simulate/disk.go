package simulate

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing/fstest"

	"golang.org/x/sys/unix"
)

// Write puts the machine's sys and dev under dir. Its device nodes are real if
// this process may make them, and files that hold their numbers otherwise.
func (m Machine) Write(dir string) error { return tree(m.FS()).write(dir) }

// Add probes a NIC under dir, as loading its driver would.
func Add(dir string, nic NIC) error {
	t := tree{}
	t.function(nic.Function)
	t.verbs(nic)
	return t.write(dir)
}

// Remove takes away a NIC's verbs device and nodes, and leaves its PCI function.
func Remove(dir string, nic NIC) error {
	t := tree{}
	t.verbs(nic)
	var doomed []string
	for _, name := range slices.Backward(t.inOrder()) {
		if stage(name) > 0 {
			doomed = append(doomed, name)
		}
	}
	for _, name := range doomed {
		if t[name].Mode&fs.ModeSymlink != 0 {
			doomed = append(doomed, filepath.Join(filepath.Dir(name), string(t[name].Data)))
		}
	}
	for _, name := range doomed {
		if err := os.RemoveAll(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	// Like the kernel, drop the directory with its last node.
	_ = os.Remove(filepath.Join(dir, "dev/infiniband"))
	return nil
}

// Rename gives a NIC's verbs device another name, as udev does.
func Rename(dir string, nic NIC, name string) error {
	renamed := nic
	renamed.IBName = name
	t := tree{}
	t.verbs(renamed)
	maps.DeleteFunc(t, func(name string, _ *fstest.MapFile) bool { return strings.HasPrefix(name, "dev/") })
	// The kernel's rename is one step. Here the old link is moved over the new
	// one's place last, so that a reader never sees the device twice.
	class := filepath.Join(dir, "sys/class/infiniband")
	link := t["sys/class/infiniband/"+name]
	delete(t, "sys/class/infiniband/"+name)
	return errors.Join(
		t.write(dir),
		os.Rename(filepath.Join(class, nic.IBName), filepath.Join(class, name)),
		tree{"sys/class/infiniband/" + name: link}.write(dir),
		os.RemoveAll(filepath.Join(dir, nic.SysPath())),
	)
}

// stage orders creation as the kernel does: attributes, class links, nodes.
func stage(name string) int {
	switch {
	case strings.HasPrefix(name, "dev/"):
		return 2
	case strings.HasPrefix(name, "sys/class/"):
		return 1
	}
	return 0
}

func (t tree) inOrder() []string {
	names := slices.Sorted(maps.Keys(t))
	slices.SortStableFunc(names, func(a, b string) int { return stage(a) - stage(b) })
	return names
}

// write makes each entry under a scratch name first, so that no reader sees half of it.
func (t tree) write(root string) error {
	for _, name := range t.inOrder() {
		file, target := t[name], filepath.Join(root, name)
		if file.Mode.IsDir() {
			if err := os.MkdirAll(target, 0o755); err != nil {
				return err
			}
			continue
		}
		if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
			return err
		}
		// sys and dev can be separate mounts.
		top, _, _ := strings.Cut(name, "/")
		scratch := filepath.Join(root, top, ".new")
		if err := create(scratch, file, top == "dev"); err != nil {
			return fmt.Errorf("create %s: %w", target, err)
		}
		if err := os.Rename(scratch, target); err != nil {
			return err
		}
	}
	return nil
}

func create(name string, file *fstest.MapFile, node bool) error {
	if file.Mode&fs.ModeSymlink != 0 {
		return os.Symlink(string(file.Data), name)
	}
	var major, minor uint32
	if node {
		_, _ = fmt.Sscanf(string(file.Data), "%d:%d", &major, &minor)
	}
	if !node || unix.Mknod(name, unix.S_IFCHR, int(unix.Mkdev(major, minor))) != nil {
		if err := os.WriteFile(name, file.Data, 0o600); err != nil {
			return err
		}
	}
	return os.Chmod(name, file.Mode)
}
