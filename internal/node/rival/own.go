package rival

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
)

// OwnSocket is one at which a process of this project listens.
type OwnSocket struct {
	// Name is within the node's files.
	Name string
	// Serves is [api.DRA] or [api.DevicePlugin].
	Serves api.Mode
}

// OwnSockets returns the sockets at which this project listens on a node under its driver name.
func (s Self) OwnSockets(node fs.FS) []OwnSocket {
	var sockets []OwnSocket
	for _, dir := range s.socketDirs() {
		names, _ := hostfs.List(node, nodefs.Name(dir))
		for _, name := range names {
			if mode := s.serves(name); mode != "" {
				sockets = append(sockets, OwnSocket{Name: path.Join(nodefs.Name(dir), name), Serves: mode})
			}
		}
	}
	return Live(node, sockets)
}

// serves returns the API behind a socket of that name, or "" if it is another program's.
func (s Self) serves(socket string) api.Mode {
	switch driver := ownDriver(socket); {
	case driver != "" && driver == s.Driver:
		return api.DRA
	case strings.HasPrefix(socket, OwnSocketPrefix) && strings.HasSuffix(socket, ".sock"):
		return api.DevicePlugin
	}
	return ""
}

// Live returns those of the sockets that still have a listener.
func Live(node fs.FS, sockets []OwnSocket) []OwnSocket {
	return slices.DeleteFunc(slices.Clone(sockets), func(socket OwnSocket) bool {
		live, _ := nodefs.Listening(node, socket.Name)
		return !live
	})
}

// ModeOf returns the APIs that the sockets serve, or "" if there are none.
func ModeOf(sockets []OwnSocket) api.Mode {
	var mode api.Mode
	for _, socket := range sockets {
		if mode != "" && mode != socket.Serves {
			return api.Both
		}
		mode = socket.Serves
	}
	return mode
}
