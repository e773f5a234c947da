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
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/efacard"
)

const bootTimeout = 5 * time.Minute

// Machine is a running QEMU guest.
type Machine struct {
	// Name is its host name, and that of its node.
	Name string
	// EFAs are its emulated cards, if it has any. The driver names them efa_0, efa_1 and so on when it is first loaded.
	EFAs []*EFA

	link    link
	console string
	qemu    *exec.Cmd
	cards   *efacard.Guest
	exited  chan struct{}
}

// boot starts a guest from the disk, which it leaves unchanged, and stops it when t ends. It does not wait for the guest.
func (d *disk) boot(t lab.T, link link, fabric *efacard.Fabric, cards int) *Machine {
	t.Helper()
	testkit.Must(t, link.create(t.Context()))
	m := &Machine{Name: link.name(), link: link, console: filepath.Join(d.dir, link.name()+".log"), exited: make(chan struct{})}
	console, err := os.Create(m.console)
	testkit.Must(t, err)
	defer func() { _ = console.Close() }()
	// Emulation works everywhere; KVM inside another virtual machine often hangs.
	// Emulated vector instructions are slower than the scalar code that they
	// replace, hence an old processor model. A second processor would spin on locks
	// whenever the host is busy, and coarse timers spare Go programs most wake-ups.
	m.qemu = exec.CommandContext(context.WithoutCancel(t.Context()), "qemu-system-x86_64", "-nodefaults", "-display", "none", "-serial", "stdio",
		"-machine", "q35", "-accel", "tcg", "-cpu", "Nehalem", "-smp", "1",
		"-kernel", filepath.Join(d.kernel, "vmlinuz"), "-initrd", filepath.Join(d.kernel, "initramfs"),
		"-append", "console=ttyS0 quiet mitigations=off init_on_alloc=0 tsc=reliable no_timer_check cryptomgr.notests "+
			"highres=off norandmaps lsm=selinux systemd.unit=multi-user.target systemd.hostname="+m.Name+" own_files="+link.ownFiles(),
		"-drive", "if=none,id=disk,format=raw,cache=unsafe,snapshot=on,file="+d.image(), "-device", "virtio-blk-pci,drive=disk",
		"-netdev", "tap,id=lab,script=no,downscript=no,ifname="+link.tap(), "-device", "virtio-net-pci,netdev=lab,romfile=",
	)
	m.qemu.Stdout, m.qemu.Stderr = console, console
	if cards == 0 {
		m.qemu.Args = append(m.qemu.Args, "-m", "3072")
	} else {
		m.cards, err = fabric.Attach(m.qemu, cards)
		testkit.Must(t, err)
		t.Cleanup(m.cards.Close)
		for _, card := range m.cards.Cards {
			m.EFAs = append(m.EFAs, &EFA{Card: card, machine: m})
		}
	}
	testkit.Must(t, m.qemu.Start())
	go func() {
		_ = m.qemu.Wait() // QEMU's own errors are in the console log
		close(m.exited)
	}()
	t.Cleanup(func() {
		if t.Failed() {
			m.logState(t)
		}
		m.Stop()
	})
	return m
}

// Stop ends the guest.
func (m *Machine) Stop() {
	_ = m.qemu.Process.Kill()
	<-m.exited
}

// Pause stops the guest until resume is called or t ends. Its clocks then jump forward, and its cards have sent no keep-alives.
func (m *Machine) Pause(t lab.T) (resume func()) {
	t.Helper()
	set := func(paused bool, signal os.Signal) {
		testkit.Must(t, m.qemu.Process.Signal(signal))
		if m.cards != nil {
			m.cards.SetPaused(paused)
		}
	}
	set(true, unix.SIGSTOP)
	resume = sync.OnceFunc(func() { set(false, unix.SIGCONT) })
	t.Cleanup(resume)
	return resume
}

// Shell is Run for a script that must succeed within the lab's time-out.
func (m *Machine) Shell(t lab.T, script string) string {
	t.Helper()
	out, err := m.Try(t, script)
	testkit.Must(t, err)
	return out
}

// Try is Run within the lab's time-out.
func (m *Machine) Try(t lab.T, script string) (string, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), Options.Timeout)
	defer cancel()
	return m.Run(ctx, script)
}

// Copy puts the contents of one of the host's directories into a directory of the guest, which it creates.
func (m *Machine) Copy(t lab.T, from, to string) {
	t.Helper()
	archive, err := run(t.Context(), from, "tar", "--create", ".")
	testkit.Must(t, err)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", m.link.host()+":0")
	testkit.Must(t, err)
	defer func() { _ = listener.Close() }()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.WriteString(conn, archive) // tar fails on a short archive.
			_ = conn.Close()
		}
	}()
	m.Shell(t, fmt.Sprintf("mkdir -p '%s'; nc %s %d -e tar -xf - -C '%[1]s'", to, m.link.host(), listener.Addr().(*net.TCPAddr).Port))
}

func (m *Machine) logState(t lab.T) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	out, err := m.Run(ctx, "dmesg | tail -n 20; journalctl -n 20; tail -n 15 /var/log/*.log /var/log/pods/fabricwire_*/*/*.log | cut -c -400")
	if err != nil {
		console, _ := os.ReadFile(m.console)
		out = fmt.Sprintf("%v\nits console:\n%s", err, console)
	}
	t.Logf("the guest %s:\n%s", m.Name, out)
}

// Run runs a shell script as root in the guest, under set -e, and returns its
// standard output and error together.
func (m *Machine) Run(ctx context.Context, script string) (string, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", m.link.guest()+":2000")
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
