package simulate

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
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

// Unplug takes a NIC off the PCI bus. [Add] puts it back.
func Unplug(dir string, nic NIC) error {
	return errors.Join(os.Remove(filepath.Join(dir, "sys/bus/pci/devices", nic.Address)), Remove(dir, nic), os.RemoveAll(filepath.Join(dir, nic.dir())))
}

// SetCounter gives one of an EFA's device counters a value.
func SetCounter(dir string, nic NIC, name string, value uint64) error {
	return overwrite(filepath.Join(dir, nic.SysPath(), "hw_counters", name), strconv.FormatUint(value, 10))
}

// SetPortCounter gives a counter of a NIC's first port a value. One that the port lacks is added to its hw_counters.
func SetPortCounter(dir string, nic NIC, name string, value uint64) error {
	port := nic.SysPath() + "/ports/1/"
	if err := overwrite(filepath.Join(dir, port, "counters", name), strconv.FormatUint(value, 10)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	t := tree{}
	t.file(port+"hw_counters/"+name, strconv.FormatUint(value, 10))
	return t.write(dir)
}

// SetPortState gives a NIC's first port a state, such as [Down]. As in the kernel, that raises no file event,
// and a link that goes down is counted.
func SetPortState(dir string, nic NIC, state string) error {
	if state == Down {
		if err := SetPortCounter(dir, nic, "link_downed", 1); err != nil {
			return err
		}
	}
	return overwrite(filepath.Join(dir, nic.SysPath(), "ports/1/state"), state)
}

// SetRate gives a NIC's first port a rate, such as "25 Gb/sec (1X EDR)".
func SetRate(dir string, nic NIC, rate string) error {
	return overwrite(filepath.Join(dir, nic.SysPath(), "ports/1/rate"), rate)
}

// SetPCIeWidth makes a NIC's PCIe link run on that many lanes. The NIC must have a Link.
func SetPCIeWidth(dir string, nic NIC, lanes int) error {
	return overwrite(filepath.Join(dir, nic.dir(), "current_link_width"), strconv.Itoa(lanes))
}

// overwrite keeps the file the same one, as in sysfs, and never lets it be seen empty.
func overwrite(name, value string) error {
	file, err := os.OpenFile(name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "%-30s\n", value)
	return errors.Join(err, file.Close())
}

// HangCommands makes a read of an EFA's rx_pkts wait, as one does that the firmware does not answer, until answer is called.
func HangCommands(dir string, nic NIC) (answer func() error, err error) {
	name := filepath.Join(dir, nic.SysPath(), "ports/1/hw_counters/rx_pkts")
	if err := errors.Join(os.Remove(name), unix.Mkfifo(name, 0o644)); err != nil {
		return nil, err
	}
	pipe, err := os.OpenFile(name, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	return func() error {
		err := errors.Join(os.Remove(name), os.WriteFile(name, []byte("0\n"), 0o644))
		_, writeErr := pipe.WriteString("0\n")
		return errors.Join(err, writeErr, pipe.Close())
	}, nil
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
