// Package rival finds other programs that hand out a node's devices, and pods
// that hold devices from them. Two allocators give the same card to two pods,
// and neither notices.
package rival

import (
	"cmp"
	"errors"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
)

const (
	// DevicePluginDir holds device plugins' sockets, wherever the kubelet's root is.
	DevicePluginDir = "/var/lib/kubelet/device-plugins"
	// OwnSocketPrefix starts the names of this project's sockets there.
	OwnSocketPrefix = "fabricwire-"

	neuronDriver = "neuron.aws.com"

	awsPlugin    = "AWS's EFA device plugin"
	dranet       = "DRANET (AWS's EFA DRA driver)"
	neuronPlugin = "AWS's Neuron device plugin"
	neuronDRA    = "AWS's Neuron DRA driver"
	ownDRAName   = "fabricwire's DRA driver "
)

// ownRegistration matches the sockets of package dra. Other drivers put a whole
// pod UID in theirs, or nothing.
var ownRegistration = regexp.MustCompile(`^(.+?)-[0-9a-f]{8}-reg\.sock$`)

// ownDriver returns the driver name in one of those sockets, or "".
func ownDriver(socket string) string {
	if match := ownRegistration.FindStringSubmatch(socket); match != nil {
		return match[1]
	}
	return ""
}

// Self describes the allocator from whose side the others are rivals.
type Self struct {
	// Driver is this project's DRA driver name on the node.
	Driver     string
	KubeletDir string
	// DevicePluginDir is needed only if it is not the usual one.
	DevicePluginDir string
	Pools           api.Pools
	// Prepared reports whether the DRA driver prepared a claim. It may be nil.
	Prepared func(namespace, claim string) bool

	// adopted is nil outside a [Watcher].
	adopted *sync.Map
}

// PluginDir returns the directory of the device plugins' sockets.
func (s Self) PluginDir() string { return cmp.Or(s.DevicePluginDir, DevicePluginDir) }

// Rival is an allocator that is running.
type Rival struct {
	Name string
	// It hands out all devices of the Classes, and the Devices that have these names.
	Classes []api.Class
	Devices []string
	// Driver is set for a DRA driver.
	Driver string
	// Socket is the path on the node at which it listens, and Resource what the kubelet has from it. Either may be unknown.
	Socket, Resource string
}

// Find returns the allocators that listen on a node. An error means that some socket could not be tried; the others
// are still returned.
func (s Self) Find(node fs.FS) ([]Rival, error) { return s.find(node, node) }

// find lists directories through listing, and tries sockets through node.
func (s Self) find(listing, node fs.FS) ([]Rival, error) {
	var (
		rivals []Rival
		errs   []error
	)
	search := func(dir string, identify func(socket string) Rival) {
		names, err := hostfs.List(listing, nodefs.Name(dir))
		errs = append(errs, err)
		for _, name := range names {
			r := identify(name)
			// The two device-plugin directories can be one, and an update overlaps two pods.
			if r.Name == "" || slices.ContainsFunc(rivals, func(known Rival) bool { return known.Name == r.Name }) {
				continue
			}
			r.Socket = path.Join(dir, name)
			live, err := nodefs.Listening(node, nodefs.Name(r.Socket))
			if errs = append(errs, err); live {
				rivals = append(rivals, r)
			}
		}
	}
	dirs := s.socketDirs()
	for _, dir := range dirs[1:] {
		search(dir, devicePlugin)
	}
	search(dirs[0], s.draDriver)
	return rivals, errors.Join(errs...)
}

// socketDirs returns the directory of DRA drivers' sockets, and then those of device plugins'.
func (s Self) socketDirs() []string {
	return slices.Compact([]string{path.Join(s.KubeletDir, "plugins_registry"), s.PluginDir(), path.Join(s.KubeletDir, "device-plugins")})
}

func devicePlugin(socket string) Rival {
	switch socket {
	case "aws-efa-device-plugin.sock":
		return Rival{Name: awsPlugin, Resource: api.Defaults()[api.EFA], Classes: []api.Class{api.EFA}}
	case "neuron-devplugin.sock":
		return Rival{Name: neuronPlugin, Resource: api.Defaults()[api.Neuron], Classes: []api.Class{api.Neuron}}
	case "neuroncore-devplugin.sock":
		return Rival{Name: neuronPlugin, Classes: []api.Class{api.Neuron}}
	}
	return Rival{}
}

func (s Self) draDriver(socket string) Rival {
	switch driver := ownDriver(socket); driver {
	case s.Driver:
		return Rival{}
	case api.DefaultDriver, api.DRANETDriver:
		return Rival{Name: ownDRAName + driver, Driver: driver, Classes: api.Classes}
	}
	of := func(driver string) bool {
		return strings.HasPrefix(socket, driver+"-") && strings.HasSuffix(socket, "-reg.sock")
	}
	switch {
	case of(api.DRANETDriver):
		return Rival{Name: dranet, Driver: api.DRANETDriver, Classes: []api.Class{api.EFA, api.RDMA}}
	case of(neuronDriver):
		return Rival{Name: neuronDRA, Driver: neuronDriver, Classes: []api.Class{api.Neuron}}
	}
	return Rival{}
}
