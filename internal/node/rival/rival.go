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

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
)

const (
	// DevicePluginDir holds device plugins' sockets, wherever the kubelet's root is.
	DevicePluginDir = "/var/lib/kubelet/device-plugins"
	// OwnSocketPrefix starts the names of this project's sockets there.
	OwnSocketPrefix = "fabricwire-"
	// RetiringPrefix starts the instance name of a DRA driver that offers nothing.
	RetiringPrefix = "old-"
	// DRANETDriver is the driver name of DRANET, and so of AWS's EFA DRA driver.
	DRANETDriver = "dra.net"

	defaultDriver = "fabricwire.io"
	neuronDriver  = "neuron.aws.com"

	awsPlugin    = "AWS's EFA device plugin"
	dranet       = "DRANET (AWS's EFA DRA driver)"
	neuronPlugin = "AWS's Neuron device plugin"
	neuronDRA    = "AWS's Neuron DRA driver"
	ownPlugin    = "fabricwire's device plugin"
	ownDRAName   = "fabricwire's DRA driver "
)

// ownRegistration matches the sockets of package dra. Other drivers put a whole
// pod UID in theirs, or nothing.
var ownRegistration = regexp.MustCompile(`^(.+?)-(` + RetiringPrefix + `)?[0-9a-f]{8}-reg\.sock$`)

// API is the way in which a node offers its devices.
type API string

// The two APIs.
const (
	DRA          API = "dra"
	DevicePlugin API = "device-plugin"
)

// Self describes the allocator from whose side the others are rivals.
type Self struct {
	// API is empty for an onlooker, to whom neither of this project's modes is a rival.
	API API
	// Driver is this project's DRA driver name on the node.
	Driver     string
	KubeletDir string
	// DevicePluginDir is needed only if it is not the usual one.
	DevicePluginDir string
	Resources       api.Resources
	// Shares is the number of ids that the device plugin has for each verbs device.
	Shares int
	// Prepared reports whether the DRA driver prepared a claim. It may be nil.
	Prepared func(namespace, claim string) bool
}

// PluginDir returns the directory of the device plugins' sockets.
func (s Self) PluginDir() string { return cmp.Or(s.DevicePluginDir, DevicePluginDir) }

// Rival is an allocator that is running.
type Rival struct {
	Name string
	// Classes are the devices that it hands out.
	Classes []api.Class
	// Driver is set for a DRA driver.
	Driver string
	// Socket is the path on the node at which it listens. If that is not known,
	// Resource is what the kubelet has from it.
	Socket, Resource string
}

// Find returns the allocators that listen on a node, whose files come from
// [nodefs.Open]. An error means that some socket could not be tried; the others
// are still returned.
func (s Self) Find(node fs.FS) ([]Rival, error) {
	var (
		rivals []Rival
		errs   []error
	)
	search := func(dir string, identify func(socket string) Rival) {
		names, err := hostfs.List(node, nodefs.Name(dir))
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
		search(dir, s.devicePlugin)
	}
	search(dirs[0], s.draDriver)
	return rivals, errors.Join(errs...)
}

// socketDirs returns the directory of DRA drivers' sockets, and then those of device plugins'.
func (s Self) socketDirs() []string {
	return slices.Compact([]string{path.Join(s.KubeletDir, "plugins_registry"), s.PluginDir(), path.Join(s.KubeletDir, "device-plugins")})
}

func (s Self) devicePlugin(socket string) Rival {
	switch {
	case socket == "aws-efa-device-plugin.sock":
		return Rival{Name: awsPlugin, Classes: []api.Class{api.EFA}}
	case socket == "neuron-devplugin.sock", socket == "neuroncore-devplugin.sock":
		return Rival{Name: neuronPlugin, Classes: []api.Class{api.Neuron}}
	case s.API == DRA && strings.HasPrefix(socket, OwnSocketPrefix) && strings.HasSuffix(socket, ".sock"):
		return Rival{Name: ownPlugin, Classes: api.Classes}
	}
	return Rival{}
}

func (s Self) draDriver(socket string) Rival {
	if match := ownRegistration.FindStringSubmatch(socket); match != nil && slices.Contains([]string{s.Driver, defaultDriver, DRANETDriver}, match[1]) {
		driver, retiring := match[1], match[2] != ""
		if retiring || s.API == "" || s.API == DRA && driver == s.Driver {
			return Rival{}
		}
		return Rival{Name: ownDRAName + driver, Driver: driver, Classes: api.Classes}
	}
	of := func(driver string) bool {
		return strings.HasPrefix(socket, driver+"-") && strings.HasSuffix(socket, "-reg.sock")
	}
	switch {
	case of(DRANETDriver):
		return Rival{Name: dranet, Driver: DRANETDriver, Classes: []api.Class{api.EFA, api.RDMA}}
	case of(neuronDriver):
		return Rival{Name: neuronDRA, Driver: neuronDriver, Classes: []api.Class{api.Neuron}}
	}
	return Rival{}
}

// ServedAPI returns the API that this project serves on a node, or "" if it does
// not run there. DRA comes first, since the device plugin gives way to it.
func (s Self) ServedAPI(node fs.FS) API {
	for _, view := range []struct {
		from, finds API
		name        string
	}{{DevicePlugin, DRA, ownDRAName + s.Driver}, {DRA, DevicePlugin, ownPlugin}} {
		s.API = view.from
		rivals, _ := s.Find(node)
		if slices.ContainsFunc(rivals, func(r Rival) bool { return r.Name == view.name }) {
			return view.finds
		}
	}
	return ""
}
