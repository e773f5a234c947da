package delivery

import (
	"slices"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/standalone/hook"
	"github.com/fabricwire/fabricwire/nri"
)

// Need is what the holder of one device must have that a spec has no field for.
type Need struct {
	// Node is the device's own.
	Node        string
	Memlock     grant.Memlock
	HostNetwork bool
}

// NeedOf returns the need of a device's holder.
func NeedOf(host device.Snapshot, d device.Device, terms grant.Terms) Need {
	return Need{Node: d.Nodes[0].Path, Memlock: terms.Memlock, HostNetwork: grant.NeedsHostNetwork(host, d)}
}

// Backstop returns the edits for a whole spec that keep its holders from starting with less than they need
// when the runtime skips NRI. That is a hook, or else a gate that only NRI opens. If neither can be
// had, the error says why no hook can run.
func (m *Memlock) Backstop(status Status, needs []Need) (specs.ContainerEdits, error) {
	var edits specs.ContainerEdits
	calls := m.calls(needs, m.assured())
	if len(calls) == 0 {
		return edits, nil
	}
	path, err := m.program.path()
	switch {
	case err == nil:
		for _, call := range calls {
			edits.Hooks = append(edits.Hooks, call.Hook(path))
		}
	case len(m.calls(needs, m.own.Soft)) == 0:
		// The hook was only a precaution.
	case status.NRI:
		gate := nri.Gate
		edits.Mounts = []*specs.Mount{{HostPath: gate.HostPath, ContainerPath: gate.ContainerPath, Options: gate.Options()}}
	default:
		return edits, err
	}
	return edits, nil
}

// assured returns the limit that every container has unaided. One from the configuration
// is not: a runtime class may lack it, and it may be removed while this process runs.
func (m *Memlock) assured() uint64 {
	if m.own.Origin != grant.Inherited {
		return 0
	}
	return m.own.Soft
}

// calls has one call for each kind of need above given, so that a container with 32 devices starts one process.
func (m *Memlock) calls(needs []Need, given uint64) []hook.Call {
	var calls []hook.Call
	for _, need := range needs {
		if uint64(need.Memlock) <= given {
			need.Memlock = grant.Inherit
		}
		i := slices.IndexFunc(calls, func(c hook.Call) bool { return c.Limit == need.Memlock && c.HostNetwork == need.HostNetwork })
		if i < 0 {
			i, calls = len(calls), append(calls, m.call(need.Memlock, need.HostNetwork))
		}
		calls[i].For = append(calls[i].For, need.Node)
	}
	if len(calls) == 1 {
		calls[0].For = nil
	}
	return slices.DeleteFunc(calls, func(c hook.Call) bool { return c.Limit == grant.Inherit && !c.HostNetwork })
}

func (m *Memlock) call(limit grant.Memlock, hostNetwork bool) hook.Call {
	call := hook.Call{Limit: limit, HostNetwork: hostNetwork}
	if uint64(limit) > m.own.Hard {
		call.CeilingFile = m.ceilingFile
	}
	return call
}

// Hook returns the hook that a spec has for a container with these edits, or nil.
func (m *Memlock) Hook(edits cdi.Edits) *specs.Hook {
	if edits.Memlock <= m.assured() {
		return nil
	}
	path, err := m.program.path()
	if err != nil {
		return nil
	}
	return m.call(grant.Memlock(edits.Memlock), false).Hook(path)
}
