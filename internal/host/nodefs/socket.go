package nodefs

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

// LiveSocket is the content of a file that, in a copy of a node, stands for a
// socket with a listener.
const LiveSocket = "listening"

// prober is a file system that can try its sockets.
type prober interface {
	Listening(name string) (bool, error)
}

// Listening reports whether a process listens on the Unix socket name. A socket
// file outlives its process, so only a connection tells. Nothing is sent.
func Listening(fsys fs.FS, name string) (bool, error) {
	if node, ok := fsys.(prober); ok {
		return node.Listening(name)
	}
	return New(fsys).Listening(name)
}

// Listening is the function of that name, for this node.
func (f *FS) Listening(name string) (bool, error) {
	found, err := f.find(name, true)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	m, rest := f.route(found.Name)
	if found.Info.Mode()&fs.ModeSocket == 0 || m.root == nil {
		return hostfs.Optional(f, name) == LiveSocket, nil
	}
	conn, err := dial(m, rest)
	if err == nil {
		return true, conn.Close()
	}
	switch errno, _ := errors.AsType[syscall.Errno](err); errno {
	case syscall.ECONNREFUSED, syscall.ENOENT:
		return false, nil
	case syscall.EAGAIN: // its backlog is full
		return true, nil
	case 0:
		return false, pathError(name, err)
	default:
		return false, pathError(name, errno)
	}
}

// Dial connects to the Unix socket name. A copy of a node has none.
func (f *FS) Dial(name string) (net.Conn, error) {
	found, err := f.find(name, true)
	if err != nil {
		return nil, err
	}
	m, rest := f.route(found.Name)
	if found.Info.Mode()&fs.ModeSocket == 0 || m.root == nil {
		return nil, pathError(name, fs.ErrNotExist)
	}
	conn, err := dial(m, rest)
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return nil, &fs.PathError{Op: "connect to", Path: "/" + name, Err: errno}
	}
	return conn, err
}

// dial goes through a descriptor: an address holds 107 bytes, which a root's prefix can overrun.
func dial(m mount, name string) (net.Conn, error) {
	file, err := m.root.OpenFile(name, unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return net.DialTimeout("unix", fmt.Sprintf("/proc/self/fd/%d", file.Fd()), 5*time.Second)
}
