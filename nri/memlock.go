package nri

import (
	"fmt"
	"path"
	"slices"

	"github.com/containerd/nri/pkg/api"

	"github.com/fabricwire/fabricwire/internal/grant"
)

// memlockMark records that the limit was set, since older runtimes show no
// limits of running containers. It grants nothing.
const memlockMark = "fabricwire.io/memlock"

// HookFile names the program of [Due.Hook]. A container may have it from an earlier process, though this one uses none.
const HookFile = "memlock-hook"

// memlock is how a holder's limit stands before this plugin has its say.
type memlock struct {
	due      Due
	baseline grant.Baseline
	// soft is the limit that the container gets. If fixed is true, something has chosen that, and it stays:
	// NRI can only append a limit, and a spec must not have two.
	soft  uint64
	fixed bool
	// presumed is true if the runtime hides whether this container has the limit that others have.
	presumed       bool
	marked, hooked bool
}

func memlockOf(c *api.Container, due Due, baseline grant.Baseline, showsLimits bool) memlock {
	m := memlock{due: due, baseline: baseline, soft: baseline.Soft, marked: c.GetAnnotations()[memlockMark] != ""}
	if !showsLimits {
		// A limit that may be the node's own choice is never lowered.
		m.fixed = baseline.Origin == grant.Configured || baseline.Origin == grant.UnknownOrigin && baseline.Soft >= due.Memlock
		m.presumed = m.fixed
	}
	for _, limit := range c.GetRlimits() {
		if limit.GetType() == grant.MemlockType {
			m.soft, m.fixed = uint64(grant.MemlockOf(limit.GetSoft())), true
		}
	}
	m.hooked = slices.ContainsFunc(c.GetHooks().GetCreateRuntime(), func(h *api.Hook) bool { return path.Base(h.GetPath()) == HookFile })
	return m
}

func (m memlock) adjust(adjust *api.ContainerAdjustment) {
	limit := m.due.Memlock
	if limit == 0 {
		return
	}
	if !m.fixed {
		adjust.AddRlimit(grant.MemlockType, limit, limit)
		adjust.AddAnnotation(memlockMark, grant.Memlock(limit).String())
	}
	// Only the hook can tell that the container has no limit after all, or that the runtime may not set this one.
	needed := m.presumed || !m.fixed && limit > m.baseline.Hard
	if hook := m.due.Hook; needed && hook != nil && m.due.ViaNRI && !m.hooked {
		adjust.AddHooks(&api.Hooks{CreateRuntime: []*api.Hook{{Path: hook.Path, Args: hook.Args, Env: hook.Env}}})
	}
}

// warning returns an Event's reason and message if the container has less than it is due.
// missed says that it started while the plugin was not connected, unless it bears the mark.
func (m memlock) warning(container string, missed bool) (reason, message string) {
	const away = "container %s started while fabricwire's NRI plugin was not connected"
	switch {
	case m.soft >= m.due.Memlock || m.marked:
		return "", ""
	case m.fixed:
		return MemlockNotRaised, fmt.Sprintf("container %s keeps a memlock limit of %d bytes instead of %s, because the runtime's configuration "+
			"or another NRI plugin set it; raise or remove it there", container, m.soft, grant.Memlock(m.due.Memlock))
	case !missed:
		return "", ""
	case m.hooked:
		return MemlockNotInExec, fmt.Sprintf(away+". It has its memlock limit, but what `kubectl exec` starts in it does not until it restarts", container)
	}
	return MemlockNotRaised, fmt.Sprintf(away+", so its memlock limit was not raised; restart the pod", container)
}
