// Package standalone makes the CDI spec for hosts without Kubernetes, and keeps
// it in a file.
package standalone

import (
	"encoding/json"
	"fmt"

	"sigs.k8s.io/yaml"
	"tags.cncf.io/container-device-interface/pkg/parser"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/standalone/hook"
)

// kind is the CDI kind of a standalone spec.
const kind = "fabricwire.io/device"

// Options shape the spec.
type Options struct {
	Terms grant.Terms
	JSON  bool
	// HookPath is the host's path of the program that applies Terms.Memlock.
	HookPath string
}

// Render returns the spec for a host, or nil if it has no devices, since a spec
// without any is invalid. It passes what the user should know to note.
func Render(host device.Snapshot, options Options, note func(string)) ([]byte, error) {
	for _, skipped := range host.Skipped {
		note(fmt.Sprintf("skipped %s: %s", skipped.Name, skipped.Reason))
	}
	if len(host.Devices) == 0 {
		note("no RDMA devices found, so there is no spec")
		return nil, nil
	}
	spec, err := cdi.NewSpec(kind, entries(host, options.Terms, note))
	if err != nil {
		return nil, err
	}
	if options.Terms.Memlock != grant.Inherit {
		// A spec's own edits apply once, however many of its devices a container names.
		spec.ContainerEdits.Hooks = append(spec.ContainerEdits.Hooks, hook.Call{Limit: options.Terms.Memlock}.Hook(options.HookPath))
	}
	if !options.JSON {
		return yaml.Marshal(spec)
	}
	data, err := json.MarshalIndent(spec, "", "  ")
	return append(data, '\n'), err
}

func entries(host device.Snapshot, terms grant.Terms, note func(string)) map[string]cdi.Edits {
	named := map[string]cdi.Edits{}
	groups := map[string][]cdi.Edits{"efa": nil, "rdma": nil, "all": nil, "neuron": nil}
	for _, d := range host.Devices {
		named[d.Name] = grant.Edits(host, d, terms)
		if d.Type == device.Neuron {
			groups["neuron"] = append(groups["neuron"], named[d.Name])
			continue
		}
		group := "rdma"
		if d.Type == device.EFA {
			group = "efa"
		}
		groups[group] = append(groups[group], named[d.Name])
		groups["all"] = append(groups["all"], named[d.Name])
		if d.Warning != "" {
			note(d.IBName + ": " + d.Warning)
		}
	}
	for _, d := range host.Fabric().Devices {
		_, taken := named[d.IBName]
		if _, isGroup := groups[d.IBName]; taken || isGroup || parser.ValidateDeviceName(d.IBName) != nil {
			note(fmt.Sprintf("verbs name %q cannot serve as a CDI name; use %s", d.IBName, d.Name))
			continue
		}
		named[d.IBName] = named[d.Name]
	}
	for name, members := range groups {
		if len(members) > 0 {
			named[name] = grant.Merge(members...)
		}
	}
	return named
}
