package device

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/host/dirwatch"
)

// watchedDirs lists parents before children, since any of them can come and go:
// the kernel removes /dev/infiniband with its last node. A live sysfs raises no
// inotify events, but a copy does.
var watchedDirs = []string{".", "dev", "sys", "sys/class", nodeDir, verbsClass, uverbsClass, neuronClass, pciBus}

const parentDirs = 4

// subscribe turns file and kernel events into requests for a scan until ctx ends.
func (h *Host) subscribe(ctx context.Context) {
	if h.dir == "" {
		return
	}
	logger := logr.FromContextOrDiscard(ctx)
	if err := h.watchFiles(ctx); err != nil {
		// Busy nodes do run out of inotify instances.
		logger.Error(err, "Cannot watch device nodes; polling instead")
		go h.poll(ctx)
	}
	if h.live {
		if err := h.watchUevents(ctx); err != nil {
			logger.Error(err, "Cannot receive kernel events; a renamed device is noticed at the next rescan")
		}
	}
}

func (h *Host) poll(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(2 * time.Second):
			h.askForScan()
		}
	}
}

func (h *Host) watchFiles(ctx context.Context) error {
	var dirs []string
	for _, dir := range watchedDirs {
		dirs = append(dirs, filepath.Join(h.dir, dir))
	}
	return dirwatch.Start(ctx, dirs, func(event dirwatch.Event) {
		// The first few directories are watched only for the sake of their children.
		if event.Path == "" || slices.Contains(dirs, event.Path) || slices.Contains(dirs[parentDirs:], filepath.Dir(event.Path)) ||
			neuronName.MatchString(filepath.Base(event.Path)) {
			h.askForScan()
		}
	})
}

// watchUevents listens to the kernel, which needs no capability. A pod's network
// namespace gets the events too, a rename among them, which /dev does not show.
func (h *Host) watchUevents(ctx context.Context) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_KOBJECT_UEVENT)
	if err != nil {
		return err
	}
	socket := os.NewFile(uintptr(fd), "uevents")
	const kernelGroup = 1
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: kernelGroup}); err != nil {
		return errors.Join(err, socket.Close())
	}
	context.AfterFunc(ctx, func() { _ = socket.Close() })
	go func() {
		message := make([]byte, 8192)
		for {
			n, err := socket.Read(message)
			if err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
			if err != nil || bytes.Contains(message[:n], []byte("infiniband")) || bytes.Contains(message[:n], []byte("neuron_device")) ||
				bytes.Contains(message[:n], []byte("SUBSYSTEM=pci\x00")) {
				h.askForScan()
			}
		}
	}()
	return nil
}
