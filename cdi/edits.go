// Package cdi encodes what a container receives as Container Device Interface
// specs, and keeps a spec directory equal to what is wanted.
package cdi

import (
	"io/fs"
	"math"

	"github.com/fabricwire/fabricwire/device"
)

// Unlimited is the Memlock that sets no bound.
const Unlimited = math.MaxUint64

// NodeMode lets any user of a container open its nodes. The device cgroup, not
// the mode, keeps containers apart.
const NodeMode fs.FileMode = 0o666

// Edits are what a container receives.
type Edits struct {
	Nodes  []device.Node
	Mounts []Mount
	// Memlock is RLIMIT_MEMLOCK in bytes, or 0 to keep the runtime's. A spec has
	// no field for it.
	Memlock uint64
}

// Mount is a bind mount from the host.
type Mount struct {
	HostPath      string `json:"hostPath"`
	ContainerPath string `json:"containerPath,omitempty"`
	Writable      bool   `json:"writable,omitempty"`
}

// Options returns the OCI mount options. The bind is not recursive, because "ro"
// would not reach the mounts below it.
func (m Mount) Options() []string {
	access := "ro"
	if m.Writable {
		access = "rw"
	}
	return []string{access, "bind", "nosuid", "nodev"}
}
