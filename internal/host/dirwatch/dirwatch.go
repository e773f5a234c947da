// Package dirwatch reports entries that come and go in directories that may
// themselves come and go.
//
// It uses inotify directly because fsnotify always subscribes to writes, and in
// /dev that means a wake-up for every write to /dev/null on the node.
package dirwatch

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sys/unix"
)

const comeAndGo = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO

// retryInterval is how often a watch that has failed is tried again.
const retryInterval = 2 * time.Second

// Event is one change. The zero Event says that some were lost, so the caller must look at the directories again.
type Event struct {
	Path string
	Gone bool
}

// Start calls notify, from one goroutine, until ctx ends. A directory that is
// missing is watched once its parent, which must come earlier in dirs, shows it.
//
// If a directory exists but cannot be watched, Start returns an error and never calls notify. If that happens
// later, notify gets the zero Event every few seconds until the watch succeeds.
func Start(ctx context.Context, dirs []string, notify func(Event)) error {
	return start(ctx, dirs, comeAndGo, notify)
}

func start(ctx context.Context, dirs []string, mask uint32, notify func(Event)) error {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return fmt.Errorf("start inotify (is fs.inotify.max_user_instances too low?): %w", err)
	}
	w := watcher{file: os.NewFile(uintptr(fd), "inotify"), dirs: dirs, mask: mask | unix.IN_ONLYDIR, logger: logr.FromContextOrDiscard(ctx)}
	if err := w.arm(); err != nil {
		return errors.Join(err, w.file.Close())
	}
	context.AfterFunc(ctx, func() { _ = w.file.Close() })
	go w.run(notify)
	return nil
}

type watcher struct {
	file   *os.File
	dirs   []string
	mask   uint32
	logger logr.Logger
	// watched holds the directory of each watch descriptor.
	watched map[uint32]string
	// retrying is true from a failed watch until a retry succeeds. The file's read deadline is the next retry.
	retrying bool
}

// arm watches each directory that exists, and returns the first failure.
func (w *watcher) arm() error {
	conn, err := w.file.SyscallConn()
	if err != nil {
		return err
	}
	w.watched = map[uint32]string{}
	var failure error
	err = conn.Control(func(fd uintptr) {
		for _, dir := range w.dirs {
			id, err := unix.InotifyAddWatch(int(fd), dir, w.mask)
			if err == nil {
				w.watched[uint32(id)] = dir
			} else if !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR) {
				failure = cmp.Or(failure, watchError(dir, err))
			}
		}
	})
	return cmp.Or(err, failure)
}

func watchError(dir string, err error) error {
	if errors.Is(err, unix.ENOSPC) {
		// The kernel's words, "no space left on device", would send the reader to look at a disk.
		return fmt.Errorf("watch %s (is fs.inotify.max_user_watches too low?): %w", dir, err)
	}
	return fmt.Errorf("watch %s: %w", dir, err)
}

// rearm picks up the directories that have appeared, and starts the retries if one cannot be watched.
func (w *watcher) rearm() {
	err := w.arm()
	if err == nil || w.retrying {
		return
	}
	// Setting the deadline fails only if the file is closed, and then the watcher is stopping.
	if w.file.SetReadDeadline(time.Now().Add(retryInterval)) == nil {
		w.retrying = true
		w.logger.Error(err, "Cannot watch a directory; polling until it can be watched")
	}
}

func (w *watcher) retry() {
	var next time.Time
	if w.retrying = w.arm() != nil; w.retrying {
		next = time.Now().Add(retryInterval)
	}
	_ = w.file.SetReadDeadline(next)
}

func (w *watcher) run(notify func(Event)) {
	buffer := make([]byte, 8192)
	for {
		n, err := w.file.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			// Events were lost even if this retry succeeds. It comes first, so that none is lost after the caller looks.
			w.retry()
			notify(Event{})
			continue
		}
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
				w.rearm()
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
