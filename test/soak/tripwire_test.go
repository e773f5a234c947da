package soak_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

// A tripwire kills a program just before its Nth change to a file, with no help from the program. The test binary
// runs itself once more, installs a seccomp filter that reports such system calls, and becomes the program.
// strace cannot do this, because it counts each thread's calls apart.

// tripwireVariable names the program to become.
const tripwireVariable = "SOAK_TRIPWIRE"

// fileChanges are the calls that Go changes files with, other than openat. It is true for those that take a descriptor.
var fileChanges = map[uint32]bool{
	unix.SYS_WRITE: true, unix.SYS_WRITEV: true, unix.SYS_PWRITE64: true, unix.SYS_FTRUNCATE: true, unix.SYS_FCHMOD: true,
	unix.SYS_MKDIRAT: false, unix.SYS_UNLINKAT: false, unix.SYS_RENAMEAT: false, unix.SYS_RENAMEAT2: false,
	unix.SYS_LINKAT: false, unix.SYS_SYMLINKAT: false, unix.SYS_FCHMODAT: false,
}

// notification and response are the kernel's seccomp_notif and seccomp_notif_resp.
type notification struct {
	id                      uint64
	thread, _, call, _      uint32
	_                       uint64
	firstArg, _, _, _, _, _ uint64
}

type response struct {
	id, _    uint64
	_, flags uint32
}

func TestMain(m *testing.M) {
	if program := os.Getenv(tripwireVariable); program != "" {
		log.Fatal(becomeFiltered(program))
	}
	m.Run()
}

// becomeFiltered sends the filter's listener over descriptor 3. It returns only if it fails.
func becomeFiltered(program string) error {
	const callOffset, openFlagsOffset = 0, 32 // in seccomp_data, little-endian
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	report := unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_USER_NOTIF}
	filter := []unix.SockFilter{load(callOffset)}
	for call := range fileChanges {
		filter = append(filter, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: call, Jf: 1}, report)
	}
	filter = append(filter,
		unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.SYS_OPENAT, Jf: 3},
		load(openFlagsOffset),
		unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JSET, K: unix.O_CREAT | unix.O_TRUNC, Jf: 1},
		report,
		unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	)
	// The filter is this thread's, which alone survives the exec.
	runtime.LockOSThread()
	code := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&code)))
	if errno != 0 {
		return fmt.Errorf("install the seccomp filter: %w", errno)
	}
	if err := errors.Join(unix.Sendmsg(3, []byte{0}, unix.UnixRights(int(listener)), nil, 0), unix.Close(3)); err != nil {
		return err
	}
	return unix.Exec(program, append([]string{program}, os.Args[1:]...), nil)
}

// tripwire is a program that runs under the filter.
type tripwire struct {
	cmd *exec.Cmd
	// dir holds the files whose descriptors count, as opposed to sockets and the log.
	dir string
	// kill ends the program, if the wire has not, and waits for it.
	kill func()

	mu sync.Mutex
	// fuse is the number of the change that is not to happen, from 1. It is 0 while the wire is not armed.
	fuse    int
	tripped bool
}

func startTripwire(t *testing.T, dir string, output *os.File, program string, args ...string) *tripwire {
	t.Helper()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	testkit.Must(t, err)
	defer unix.Close(pair[0])
	theirs := os.NewFile(uintptr(pair[1]), "tripwire")
	w := &tripwire{cmd: exec.CommandContext(t.Context(), "/proc/self/exe", args...), dir: dir}
	w.cmd.Env, w.cmd.Stderr, w.cmd.ExtraFiles = []string{tripwireVariable + "=" + program}, output, []*os.File{theirs}
	testkit.Must(t, errors.Join(w.cmd.Start(), theirs.Close()))

	control := make([]byte, unix.CmsgSpace(4))
	_, _, _, _, err = unix.Recvmsg(pair[0], make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	testkit.Must(t, err)
	messages, err := unix.ParseSocketControlMessage(control)
	testkit.Must(t, err)
	listeners, err := unix.ParseUnixRights(&messages[0])
	testkit.Must(t, err)
	stop := background(t, func(context.Context) { w.listen(listeners[0]) })
	w.kill = sync.OnceFunc(func() {
		_ = w.cmd.Process.Kill()
		_ = w.cmd.Wait()
		stop()
	})
	t.Cleanup(w.kill)
	return w
}

// listen returns once the program has ended and been waited for.
func (w *tripwire) listen(listener int) {
	defer unix.Close(listener)
	for {
		ready := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		if _, _ = unix.Poll(ready, -1); ready[0].Revents&unix.POLLHUP != 0 {
			return
		}
		var n notification
		if ready[0].Revents&unix.POLLIN == 0 || ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, &n) != 0 {
			continue
		}
		w.decide(listener, n)
	}
}

func (w *tripwire) decide(listener int, n notification) {
	w.mu.Lock()
	defer w.mu.Unlock()
	counts := w.fuse > 0
	if counts && fileChanges[n.call] {
		file, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", n.thread, n.firstArg))
		counts = strings.HasPrefix(file, w.dir)
	}
	if counts && w.fuse == 1 {
		w.tripped = true
		_ = w.cmd.Process.Kill()
		return
	}
	// A call that a signal has interrupted takes no answer, and is reported again.
	if ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &response{id: n.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}) == 0 && counts {
		w.fuse--
	}
}

func ioctl[T notification | response](fd int, request uintptr, argument *T) unix.Errno {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(argument)))
	return errno
}

// killDuring runs action, and has the program dead afterwards. It reports whether that was before the given change,
// which is false if action makes fewer.
func (w *tripwire) killDuring(change int, action func()) (tripped bool) {
	w.mu.Lock()
	w.fuse = change
	w.mu.Unlock()
	action()
	w.kill()
	return w.tripped
}
