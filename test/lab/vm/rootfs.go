package vm

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

var (
	//go:embed guest
	guestFiles embed.FS
	//go:embed initramfs.sh
	initramfsScript string
	//go:embed policy.cil
	policySource string
)

// systemUnits are the few of systemd's own units that the guest boots with.
var systemUnits = []string{
	"sysinit.target", "basic.target", "local-fs.target", "sockets.target", "shutdown.target",
	"systemd-journald.service", "systemd-journald.socket",
}

// installSystem makes root a bootable system: systemd, an enforcing SELinux
// policy, the kernel's modules, the RDMA tools and Podman.
func installSystem(ctx context.Context, root *tree, kernelDir string) {
	root.mkdir("/dev", "/proc", "/sys", "/run", "/tmp", "/root", "/var/log", "/var/tmp", "/var/lib")
	root.symlink("/var/run", "/run")
	root.create("/", func(path string) error {
		files, err := fs.Sub(guestFiles, "guest")
		if err != nil {
			return err
		}
		return os.CopyFS(path, files)
	})
	root.copyFS("/", os.DirFS(filepath.Join(kernelDir, "root")))

	programs := []string{
		"/lib/systemd/systemd", "/lib/systemd/systemd-journald", "systemctl", "journalctl",
		"ip", "tc", "rdma", "install", "mount", "umount", "/usr/bin/podman", "/usr/bin/conmon", "/usr/bin/crun",
	}
	// From version 255, systemd starts services through a program of their own.
	executor, _ := filepath.Glob("/usr/lib/systemd/systemd-executor")
	root.install(ctx, append(programs, executor...)...)
	root.installBusybox(ctx)
	root.symlink("/sbin/modprobe", "/bin/busybox")
	for _, unit := range systemUnits {
		root.copy("/lib/systemd/system/"+unit, "/lib/systemd/system/"+unit)
	}
	installPolicy(ctx, root)
}

func installPolicy(ctx context.Context, root *tree) {
	var source, order strings.Builder
	source.WriteString(policySource)
	for i := range 1024 {
		fmt.Fprintf(&source, "(category c%d)\n", i)
		fmt.Fprintf(&order, " c%d", i)
	}
	fmt.Fprintf(&source, "(categoryorder (%s))\n", &order)
	root.write("/etc/selinux/lab/policy.cil", source.String(), 0o644)
	root.mkdir("/etc/selinux/lab/policy", "/etc/selinux/lab/contexts/files")
	root.create("/etc/selinux/lab", func(dir string) error {
		_, err := run(ctx, dir, "secilc", "-c", "33", "-o", "policy/policy.33", "-f", "contexts/files/file_contexts", "policy.cil")
		return err
	})
}
