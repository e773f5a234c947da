package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	scratchDir = "/run/lab"
	tempDir    = scratchDir + "/tmp"
)

// maskHost replaces, in this mount namespace, all of the host that a node writes to.
// The directories in keep stay visible.
func maskHost(keep []string) error {
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return err
	}
	for _, dir := range []string{"/run", "/var/lib", "/var/log", "/opt"} {
		if err := maskDir(dir, keep, func() error { return mount("tmpfs", dir, "tmpfs", 0, "mode=755") }); err != nil {
			return err
		}
	}
	if err := mount("tmpfs", filepath.Join(HardwareRoot, "dev"), "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	for _, step := range []func() error{overlayEtc, maskSysctls, privateDev, confineCgroups} {
		if err := step(); err != nil {
			return err
		}
	}
	return errors.Join(
		os.Mkdir(tempDir, 0o755),
		unix.Sethostname([]byte(NodeName)),
		// The kubelet's volumes reach containers by propagation.
		mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""),
	)
}

// maskFirstNode replaces, in an added node's mount namespace, all that the first node writes to with the
// directories under root. The directories in keep stay visible.
func maskFirstNode(root string, keep []string) error {
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	// /run is last, because root is in it.
	for _, dir := range []string{"/etc/cdi", filepath.Dir(ContainerdConfig), "/var/lib", "/var/log", "/run"} {
		own := filepath.Join(root, dir)
		if err := errors.Join(os.MkdirAll(own, 0o755), os.MkdirAll(dir, 0o755)); err != nil {
			return err
		}
		if err := maskDir(dir, keep, func() error { return mount(own, dir, "", unix.MS_BIND, "") }); err != nil {
			return err
		}
	}
	for _, step := range []func() error{privateDev, confineCgroups} {
		if err := step(); err != nil {
			return err
		}
	}
	return errors.Join(os.MkdirAll(tempDir, 0o755), mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""))
}

// maskDir lets cover mount something on dir, and then brings back those of keep that it has hidden.
func maskDir(dir string, keep []string, cover func() error) error {
	hidden, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer hidden.Close()
	if err := cover(); err != nil {
		return err
	}
	for _, path := range keep {
		if rest, ok := strings.CutPrefix(path, dir+"/"); ok {
			if err := mount(fmt.Sprintf("/proc/self/fd/%d/%s", hidden.Fd(), rest), path, "", unix.MS_BIND, ""); err != nil {
				return err
			}
		}
	}
	return nil
}

func overlayEtc() error {
	upper, work := scratchDir+"/etc", scratchDir+"/etc.work"
	if err := errors.Join(os.MkdirAll(upper, 0o755), os.MkdirAll(work, 0o755)); err != nil {
		return err
	}
	return mount("overlay", "/etc", "overlay", 0, "lowerdir=/etc,upperdir="+upper+",workdir="+work)
}

// maskSysctls puts ordinary files over the global settings that the kubelet changes at its start.
func maskSysctls() error {
	for _, name := range []string{
		"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops",
		"kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes",
	} {
		setting, standIn := filepath.Join("/proc/sys", name), filepath.Join(scratchDir, "sysctl", name)
		value, err := os.ReadFile(setting)
		if errors.Is(err, os.ErrNotExist) {
			continue
		}
		if err := errors.Join(err, writeFile(standIn, value)); err != nil {
			return err
		}
		if err := mount(standIn, setting, "", unix.MS_BIND, ""); err != nil {
			return err
		}
	}
	return nil
}

// privateDev makes HardwareRoot/dev the node's /dev, so that the runtime finds simulated nodes under their real names.
func privateDev() error {
	dev := filepath.Join(HardwareRoot, "dev")
	if err := os.MkdirAll(dev, 0o755); err != nil {
		return err
	}
	var errs []error
	for name, number := range map[string]uint64{
		"null": unix.Mkdev(1, 3), "zero": unix.Mkdev(1, 5), "full": unix.Mkdev(1, 7),
		"random": unix.Mkdev(1, 8), "urandom": unix.Mkdev(1, 9), "tty": unix.Mkdev(5, 0),
	} {
		path := filepath.Join(dev, name)
		errs = append(errs, unix.Mknod(path, unix.S_IFCHR, int(number)), os.Chmod(path, 0o666))
	}
	for name, target := range map[string]string{
		"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2", "ptmx": "pts/ptmx",
		"kmsg": "null", // The kubelet insists on reading the kernel's log.
	} {
		errs = append(errs, os.Symlink(target, filepath.Join(dev, name)))
	}
	return errors.Join(slices.Concat(errs, []error{
		mount(dev, "/dev", "", unix.MS_BIND, ""),
		mount("devpts", "/dev/pts", "devpts", 0, "newinstance,ptmxmode=0666"),
		mount("tmpfs", "/dev/shm", "tmpfs", 0, ""),
	})...)
}

// mount is mount(2), after creating a missing target as a directory.
func mount(source, target, fstype string, flags uintptr, options string) error {
	if _, err := os.Stat(target); err != nil {
		if err := os.MkdirAll(target, 0o755); err != nil {
			return err
		}
	}
	if err := unix.Mount(source, target, fstype, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

func writeFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o644)
}
