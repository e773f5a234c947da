package dra

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"

	"github.com/fabricwire/fabricwire/internal/node"
)

// layout names the driver's files on the host.
type layout struct {
	driver string
	// instance is short, since a socket's whole path must fit in 107 bytes.
	instance                       string
	pluginDir, registryDir, cdiDir string
}

func newLayout(env *node.Env) layout {
	instance := sha256.Sum256([]byte(env.PodUID))
	return layout{
		driver: env.DriverName, instance: fmt.Sprintf("%x", instance[:4]),
		pluginDir: env.PluginDir(), registryDir: env.RegistryDir(), cdiDir: env.CDIDir,
	}
}

func (l layout) registrationSocket() string {
	return filepath.Join(l.registryDir, kubeletplugin.RollingUpdateRegistrarSocketFile(l.registryDir, l.driver, types.UID(l.instance)))
}

func (l layout) serviceSocket() string { return filepath.Join(l.pluginDir, "dra-"+l.instance+".sock") }

func (l layout) checkSockets() error {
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
