package node

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/nri"
)

// Runtime is the connection to the container runtime. The zero value is that of a plugin without NRI.
type Runtime struct{ plugin atomic.Pointer[nri.Plugin] }

// Err returns why containers are not being adjusted, or nil.
func (r *Runtime) Err() error {
	if plugin := r.plugin.Load(); plugin != nil {
		return plugin.Err()
	}
	return errors.New("fabricwire runs without NRI")
}

// Running returns the containers that may hold devices, or false if NRI does not show them.
func (r *Runtime) Running() ([]nri.Container, bool) {
	if plugin := r.plugin.Load(); plugin != nil {
		return plugin.Running()
	}
	return nil, false
}

// Pods returns the pods that run, or false if NRI does not show them.
func (r *Runtime) Pods() ([]types.NamespacedName, bool) {
	if plugin := r.plugin.Load(); plugin != nil {
		return plugin.Pods()
	}
	return nil, false
}

// Due returns what a container must have from all allocators, or why it must not start at this moment.
func (p *Plugin) Due(ctx context.Context, c nri.Container) (nri.Due, error) {
	due := nri.Due{ViaNRI: true}
	var errs []error
	for _, allocator := range p.allocators {
		allotment, err := allocator.Allotment(ctx, c)
		errs = append(errs, err)
		due.Holdings = append(due.Holdings, allotment.Holdings...)
		due.ViaNRI = due.ViaNRI && (allotment.ViaNRI || len(allotment.Holdings) == 0)
		due.Unproven = due.Unproven || allotment.Unproven
	}
	err := errors.Join(errs...)
	if err == nil {
		due.Edits, err = p.edits(c, due.Holdings)
	}
	return due, err
}

func (p *Plugin) edits(c nri.Container, holdings []grant.Holding) (cdi.Edits, error) {
	host := p.env.State().Host
	var all []cdi.Edits
	var efas []device.Device
	for _, h := range holdings {
		edits, err := h.Edits(host)
		if err != nil {
			return cdi.Edits{}, err
		}
		d, _ := host.Find(h.Device)
		switch {
		case !p.env.Host.Current(d):
			// This is the last moment at which a stale number can be caught.
			return cdi.Edits{}, fmt.Errorf("device %s has just changed; the kubelet will retry", h.Device)
		case grant.NeedsHostNetwork(host, d) && !c.HostNetwork:
			return cdi.Edits{}, grant.ErrExclusiveNetns
		}
		all = append(all, edits)
		if d.Type == device.EFA && d.Up() {
			efas = append(efas, d)
		}
	}
	// A pod that joins a prepared claim, or a container that restarts, meets no other check of its cards.
	if err := p.env.Probe.Check(efas)(); err != nil {
		return cdi.Edits{}, err
	}
	return grant.Merge(all...), nil
}

// runtimeSource is the plugin as NRI sees it. It keeps memlock within what the runtime may set.
type runtimeSource struct{ plugin *Plugin }

func (s runtimeSource) Due(ctx context.Context, c nri.Container) (nri.Due, error) {
	due, err := s.plugin.Due(ctx, c)
	memlock := s.plugin.env.Memlock
	limit, limited := memlock.Limit(due.Memlock)
	if limited != nil {
		s.Warn(c, "MemlockLimited", limited.Message+". "+limited.Fix)
	}
	due.Memlock = limit
	due.Hook = memlock.Hook(due.Edits)
	return due, err
}

func (s runtimeSource) Baseline() grant.Baseline { return s.plugin.env.Memlock.Baseline() }

func (s runtimeSource) Warn(c nri.Container, reason, message string) {
	s.plugin.env.Events.WarnContainer(c, reason, message)
}
