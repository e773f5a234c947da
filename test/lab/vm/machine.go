package vm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/test/lab"
)

// The guest's only link is a tap device in the lab's network namespace.
const (
	tapName      = "vm0"
	hostAddress  = "198.51.100.1"
	guestAddress = "198.51.100.2"
	shellAddress = guestAddress + ":2000"
	podNetwork   = "10.244.0.0/24"

	bootTimeout = 5 * time.Minute
)

// Machine is a running QEMU guest.
type Machine struct {
	console string
	qemu    *exec.Cmd
	exited  chan struct{}
}

// boot makes a disk from root and starts a guest on it, keeping its files in dir.
func boot(ctx context.Context, dir, kernelDir string, root *tree) (*Machine, error) {
	disk := filepath.Join(dir, "disk")
	// The lab's own /dev has no tun device.
	if err := errors.Join(os.MkdirAll("/dev/net", 0o755), unix.Mknod("/dev/net/tun", unix.S_IFCHR|0o600, int(unix.Mkdev(10, 200)))); err != nil {
		return nil, fmt.Errorf("create /dev/net/tun: %w", err)
	}
	for _, command := range [][]string{
		{"mke2fs", "-q", "-t", "ext4", "-O", "^metadata_csum", "-E", "nodiscard,lazy_journal_init=1", "-d", root.dir, disk, "4G"},
		{"ip", "tuntap", "add", tapName, "mode", "tap"},
		{"ip", "addr", "add", hostAddress + "/24", "dev", tapName},
		{"ip", "link", "set", tapName, "up"},
		{"ip", "route", "add", podNetwork, "via", guestAddress},
	} {
		if _, err := run(ctx, "", command[0], command[1:]...); err != nil {
			return nil, err
		}
	}

	m := &Machine{console: filepath.Join(dir, "console.log"), exited: make(chan struct{})}
	console, err := os.Create(m.console)
	if err != nil {
		return nil, err
	}
	defer func() { _ = console.Close() }()
	// Emulation works everywhere; KVM inside another virtual machine often hangs.
	// Emulated vector instructions are slower than the scalar code that they
	// replace, hence an old processor model. A second processor would spin on locks
	// whenever the host is busy, and coarse timers spare Go programs most wake-ups.
	m.qemu = exec.CommandContext(context.WithoutCancel(ctx), "qemu-system-x86_64", "-nodefaults", "-display", "none", "-serial", "stdio",
		"-accel", "tcg", "-cpu", "Nehalem", "-smp", "1", "-m", "3072",
		"-kernel", filepath.Join(kernelDir, "vmlinuz"), "-initrd", filepath.Join(kernelDir, "initramfs"),
		"-append", "console=ttyS0 quiet mitigations=off init_on_alloc=0 tsc=reliable no_timer_check cryptomgr.notests "+
			"highres=off norandmaps lsm=selinux systemd.unit=multi-user.target systemd.hostname="+lab.NodeName,
		"-drive", "if=virtio,format=raw,cache=unsafe,file="+disk,
		"-netdev", "tap,id=lab,script=no,downscript=no,ifname="+tapName, "-device", "virtio-net-pci,netdev=lab,romfile=",
	)
	m.qemu.Stdout, m.qemu.Stderr = console, console
	if err := m.qemu.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = m.qemu.Wait() // QEMU's own errors are in the console log
		close(m.exited)
	}()
	return m, nil
}

// Stop ends the guest.
func (m *Machine) Stop() {
	_ = m.qemu.Process.Kill()
	<-m.exited
}

// Run runs a shell script as root in the guest, under set -e, and returns its
// standard output and error together.
func (m *Machine) Run(ctx context.Context, script string) (string, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", shellAddress)
	if err != nil {
		return "", fmt.Errorf("reach the guest's shell: %w", err)
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	if _, err := fmt.Fprintf(conn, "exec 2>&1\n(set -e\n%s\n) </dev/null; printf '\\0%%d' $?; exit\n", script); err != nil {
		return "", err
	}
	reply, err := io.ReadAll(conn)
	end := strings.LastIndexByte(string(reply), 0)
	if end < 0 {
		return string(reply), fmt.Errorf("in the guest: %s: did not finish (%w): %s", script, errors.Join(io.ErrUnexpectedEOF, ctx.Err(), err), reply)
	}
	out, status := strings.TrimSpace(string(reply[:end])), string(reply[end+1:])
	if status != "0" {
		return out, fmt.Errorf("in the guest: %s: exit status %s: %s", script, status, out)
	}
	return out, nil
}

const readBootID = "cat /proc/sys/kernel/random/boot_id"

func (m *Machine) reset(ctx context.Context) error {
	old, err := m.Run(ctx, readBootID+"; sync; (sleep 0.2; reboot -f) >/dev/null 2>&1 &")
	if err != nil {
		return err
	}
	return m.awaitBoot(ctx, old)
}

// awaitBoot waits until the guest answers with a boot id other than old.
func (m *Machine) awaitBoot(ctx context.Context, old string) error {
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	for {
		attempt, cancel := context.WithTimeout(ctx, 3*time.Second)
		id, err := m.Run(attempt, readBootID)
		cancel()
		if err == nil && id != old {
			return nil
		}
		select {
		case <-time.After(200 * time.Millisecond):
			continue
		case <-m.exited:
		case <-ctx.Done():
		}
		console, _ := os.ReadFile(m.console)
		return fmt.Errorf("the guest did not boot; its console:\n%s", console)
	}
}
