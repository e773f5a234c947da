package dra

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"k8s.io/dynamic-resource-allocation/kubeletplugin"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fabricwire/fabricwire/internal/atomicfile"
	"github.com/fabricwire/fabricwire/internal/dirwatch"
)

// layout names the driver's files on the host.
type layout struct {
	driver string
	// instance is short, since a socket's whole path must fit in 107 bytes.
	instance                       string
	pluginDir, registryDir, cdiDir string
}

func (l layout) registrationSocket() string {
	return filepath.Join(l.registryDir, kubeletplugin.RollingUpdateRegistrarSocketFile(l.registryDir, l.driver, types.UID(l.instance)))
}

func (l layout) serviceSocket() string { return filepath.Join(l.pluginDir, "dra-"+l.instance+".sock") }

// create makes the directories, and finds out now if one cannot be written.
func (l layout) create() error {
	for _, dir := range []string{l.pluginDir, l.registryDir, l.cdiDir} {
		if err := os.MkdirAll(dir, 0o775); err != nil {
			return fmt.Errorf("create directory: %w", err)
		}
		if err := atomicfile.Try(dir); err != nil && !errors.Is(err, syscall.ENOSPC) {
			return err
		}
	}
	const socketPathLimit = 107
	for _, socket := range []string{l.registrationSocket(), l.serviceSocket()} {
		if len(socket) > socketPathLimit {
			return fmt.Errorf("socket path %s is over the kernel's %d bytes; use a shorter kubelet directory or driver name", socket, socketPathLimit)
		}
	}
	return nil
}

// removeDeadSockets clears up after pods that were killed. The kubelet would
// try their registration sockets for ever.
func (l layout) removeDeadSockets(ctx context.Context) {
	entries, _ := os.ReadDir(l.pluginDir)
	for _, entry := range entries {
		instance, isSocket := strings.CutSuffix(strings.TrimPrefix(entry.Name(), "dra-"), ".sock")
		if !isSocket {
			continue
		}
		other := l
		other.instance = instance
		conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "unix", other.serviceSocket())
		if err == nil {
			_ = conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(other.registrationSocket())
			_ = os.Remove(other.serviceSocket())
		}
	}
}

// watchMounts stops the driver when one of its directories is deleted on the host.
func (d *Driver) watchMounts(ctx context.Context) error {
	dirs := []string{d.layout.pluginDir, d.layout.registryDir, d.layout.cdiDir}
	if d.options.NRISocket != "" {
		dirs = append(dirs, filepath.Dir(d.options.NRISocket))
	}
	return dirwatch.Mounted(ctx, dirs)
}
