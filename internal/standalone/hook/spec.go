// Package hook owns the OCI hook through which a standalone CDI spec raises a
// container's RLIMIT_MEMLOCK, for which CDI has no field.
package hook

import (
	"fmt"
	"os"
	"path/filepath"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/fabricwire/fabricwire/internal/grant"
)

// Command is the subcommand of `fabricwire cdi` that serves the hook.
const Command = "memlock-hook"

// Memlock returns the hook that runs the host's program at path. A createRuntime
// hook runs in the runtime's namespaces before any of the container's code, so
// the container can influence neither the program nor its input.
func Memlock(path string, limit grant.Memlock) *specs.Hook {
	return &specs.Hook{
		HookName: "createRuntime",
		Path:     path,
		Args:     []string{"fabricwire", "cdi", Command, limit.String()},
		// Without any variable, the hook would inherit the runtime's.
		Env: []string{"PATH=/usr/bin:/bin"},
	}
}

// HostPath returns this program's path on the host whose root directory is root.
func HostPath(root string) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	return pathUnder(root, self)
}

func pathUnder(root, program string) (string, error) {
	root, err := filepath.Abs(root)
	if err != nil {
		return "", err
	}
	if root, err = filepath.EvalSymlinks(root); err != nil {
		return "", err
	}
	path, err := filepath.Rel(root, program)
	if err != nil || !filepath.IsLocal(path) {
		return "", fmt.Errorf("this program, %s, is outside the host's root %s", program, root)
	}
	return "/" + path, nil
}
