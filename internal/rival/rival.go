// Package rival finds other programs that hand out a node's RDMA devices. Two
// allocators give the same card to two pods, and neither notices.
package rival

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/hostfs"
	"github.com/fabricwire/fabricwire/internal/nodefs"
)

// DevicePluginDir holds device plugins' sockets, wherever the kubelet's root is.
const DevicePluginDir = "/var/lib/kubelet/device-plugins"

const dranetDriver = "dra.net"

// Rival is an allocator that is running.
type Rival struct {
	Name string
	// Socket is the path on the node at which it listens.
	Socket string
}

// Find returns the allocators that listen on a node, whose files come from
// [nodefs.Open]. driver is this project's DRA driver name there. An error means
// that some socket could not be tried; the others are still returned.
func Find(node fs.FS, kubeletDir, driver string) ([]Rival, error) {
	var candidates []Rival
	for _, dir := range slices.Compact([]string{DevicePluginDir, path.Join(kubeletDir, "device-plugins")}) {
		candidates = append(candidates, Rival{"AWS's EFA device plugin", path.Join(dir, "aws-efa-device-plugin.sock")})
	}
	registry := path.Join(kubeletDir, "plugins_registry")
	names, err := hostfs.List(node, nodefs.Name(registry))
	errs := []error{err}
	for _, name := range names {
		// Under DRANET's name, the sockets with an id in theirs are this driver's own.
		withID := strings.HasPrefix(name, dranetDriver+"-") && strings.HasSuffix(name, "-reg.sock")
		if name == dranetDriver+"-reg.sock" || withID && driver != dranetDriver {
			candidates = append(candidates, Rival{"DRANET (AWS's EFA DRA driver)", path.Join(registry, name)})
		}
	}
	var rivals []Rival
	for _, candidate := range candidates {
		live, err := nodefs.Listening(node, nodefs.Name(candidate.Socket))
		errs = append(errs, err)
		// The two device-plugin directories can be one, and an update overlaps two pods.
		if live && !slices.ContainsFunc(rivals, func(r Rival) bool { return r.Name == candidate.Name }) {
			rivals = append(rivals, candidate)
		}
	}
	return rivals, errors.Join(errs...)
}
