// Package hook owns the OCI hook through which a CDI spec raises a
// container's RLIMIT_MEMLOCK, for which CDI has no field.
package hook

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/pflag"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/fabricwire/fabricwire/internal/grant"
)

// Command is the subcommand of `fabricwire cdi` that serves the hook.
const Command = "memlock-hook"

// Call is what a spec asks of the hook. Only the node plugin sets more than the Limit.
type Call struct {
	Limit grant.Memlock
	// For restricts the hook to containers that have one of these nodes.
	For []string
	// HostNetwork refuses a container that has a network namespace of its own.
	HostNetwork bool
	// CeilingFile is created if the runtime may not raise the limit above its own.
	CeilingFile string
}

// Register defines the flags that [Call.Hook] passes.
func (c *Call) Register(flags *pflag.FlagSet) {
	flags.StringArrayVar(&c.For, "for", nil, "act only on a container that has this device `node`; may be repeated")
	flags.BoolVar(&c.HostNetwork, "host-network", false, "refuse a container that does not use the host's network")
	flags.StringVar(&c.CeilingFile, "ceiling-file", "", "create this `file` if the runtime may not raise the limit above its own")
}

// Hook returns the hook that runs the host's program at path. A createRuntime
// hook runs in the runtime's namespaces before any of the container's code, so
// the container can influence neither the program nor its input.
func (c Call) Hook(path string) *specs.Hook {
	args := []string{"fabricwire", "cdi", Command, c.Limit.String()}
	for _, node := range c.For {
		args = append(args, "--for="+node)
	}
	if c.HostNetwork {
		args = append(args, "--host-network")
	}
	if c.CeilingFile != "" {
		args = append(args, "--ceiling-file="+c.CeilingFile)
	}
	// Without any variable, the hook would inherit the runtime's.
	return &specs.Hook{HookName: "createRuntime", Path: path, Args: args, Env: []string{"PATH=/usr/bin:/bin"}}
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
