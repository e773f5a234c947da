// Package dirwatch reports entries that come and go in directories that may
// themselves come and go.
//
// It uses inotify directly because fsnotify always subscribes to writes, and in
// /dev that means a wake-up for every write to /dev/null on the node.
package dirwatch

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const mask = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO | unix.IN_ONLYDIR

// Event is one change. The zero Event says that some were lost.
type Event struct {
	Path string
	Gone bool
}

// Start calls notify, from one goroutine, until ctx ends. A directory that is
// missing is watched once its parent, which must come earlier in dirs, shows it.
func Start(ctx context.Context, dirs []string, notify func(Event)) error {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return fmt.Errorf("start inotify (is fs.inotify.max_user_instances too low?): %w", err)
	}
	w := watcher{file: os.NewFile(uintptr(fd), "inotify"), dirs: dirs}
	w.arm()
	context.AfterFunc(ctx, func() { _ = w.file.Close() })
	go w.run(notify)
	return nil
}

type watcher struct {
	file    *os.File
	dirs    []string
	watched map[uint32]string
}

func (w *watcher) arm() {
	w.watched = map[uint32]string{}
	conn, err := w.file.SyscallConn()
	if err != nil {
		return
	}
	_ = conn.Control(func(fd uintptr) {
		for _, dir := range w.dirs {
			if id, err := unix.InotifyAddWatch(int(fd), dir, mask); err == nil {
				w.watched[uint32(id)] = dir
			}
		}
	})
}

func (w *watcher) run(notify func(Event)) {
	buffer := make([]byte, 8192)
	for {
		n, err := w.file.Read(buffer)
		if err != nil {
			return
		}
		for rest := buffer[:n]; len(rest) >= unix.SizeofInotifyEvent; {
			id, flags := binary.NativeEndian.Uint32(rest), binary.NativeEndian.Uint32(rest[4:])
			end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(rest[12:]))
			name := string(bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00"))
			rest = rest[end:]

			dir, known := w.watched[id]
			if flags&(unix.IN_ISDIR|unix.IN_Q_OVERFLOW) != 0 {
				w.arm()
			}
			switch {
			case flags&unix.IN_Q_OVERFLOW != 0:
				notify(Event{})
			case known && name != "":
				notify(Event{Path: filepath.Join(dir, name), Gone: flags&(unix.IN_DELETE|unix.IN_MOVED_FROM) != 0})
			}
		}
	}
}
