package cdi

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	cdilib "tags.cncf.io/container-device-interface/pkg/cdi"
	"tags.cncf.io/container-device-interface/pkg/parser"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/fabricwire/fabricwire/internal/output/natural"
)

// NewSpec returns a valid spec of that kind, with its devices in natural order,
// at the lowest version that holds it, so that old runtimes read it.
func NewSpec(kind string, devices map[string]Edits) (*specs.Spec, error) {
	spec := &specs.Spec{Kind: kind}
	for _, name := range slices.SortedFunc(maps.Keys(devices), natural.Compare) {
		spec.Devices = append(spec.Devices, specs.Device{Name: name, ContainerEdits: devices[name].encode()})
	}
	var err error
	if spec.Version, err = specs.MinimumRequiredVersion(spec); err == nil {
		err = validate(spec)
	}
	if err != nil {
		return nil, fmt.Errorf("make CDI spec %s: %w", kind, err)
	}
	return spec, nil
}

// encode gives each node's numbers, so the runtime never looks them up under a
// name that may by then belong to another card.
func (e Edits) encode() specs.ContainerEdits {
	var out specs.ContainerEdits
	for _, node := range e.Nodes {
		out.DeviceNodes = append(out.DeviceNodes, &specs.DeviceNode{
			Path: node.Path, Type: "c", Major: int64(node.Major), Minor: int64(node.Minor),
			FileMode: new(NodeMode), Permissions: "rw",
		})
	}
	for _, mount := range e.Mounts {
		out.Mounts = append(out.Mounts, &specs.Mount{
			HostPath: mount.HostPath, ContainerPath: mount.ContainerPath, Options: mount.Options(),
		})
	}
	return out
}

// validate applies the library's checks, which it offers whole only for files.
func validate(spec *specs.Spec) error {
	if len(spec.Devices) == 0 {
		return errors.New("it has no devices")
	}
	for _, d := range spec.Devices {
		if _, _, _, err := parser.ParseQualifiedName(spec.Kind + "=" + d.Name); err != nil {
			return err
		}
		if len(d.ContainerEdits.DeviceNodes)+len(d.ContainerEdits.Mounts) == 0 {
			return fmt.Errorf("device %q has no edits", d.Name)
		}
		edits := cdilib.ContainerEdits{ContainerEdits: &d.ContainerEdits}
		if err := edits.Validate(); err != nil {
			return fmt.Errorf("device %q: %w", d.Name, err)
		}
	}
	return nil
}
