package agent

import (
	"context"
	"errors"
	"fmt"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/nri"
)

// Holders tells what a container is due; see [nri.Source].
type Holders func(ctx context.Context, c nri.Container) (nri.Due, error)

// source adds to a plugin's answers what depends on the runtime alone.
type source struct {
	*Agent
	holders Holders
}

func (s source) Due(ctx context.Context, c nri.Container) (nri.Due, error) {
	due, err := s.holders(ctx, c)
	due.Memlock = s.memlock.Limit(c, due.Memlock)
	return due, err
}

func (s source) Adjusted(c nri.Container, memlock uint64) { s.memlock.Verify(s.ctx, c, memlock) }

func (s source) Warn(c nri.Container, reason, message string) {
	s.Events.WarnContainer(c, reason, message)
}

// EditsNow returns what c receives for its holdings, or why it must not start at this moment.
func (a *Agent) EditsNow(c nri.Container, holdings []grant.Holding) (cdi.Edits, error) {
	host := a.Inventory.Current().Host
	var all []cdi.Edits
	for _, h := range holdings {
		edits, err := h.Edits(host)
		if err != nil {
			return cdi.Edits{}, err
		}
		switch d, _ := host.Find(h.Device); {
		case !a.config.Host.Current(d):
			// This is the last moment at which a stale number can be caught.
			return cdi.Edits{}, fmt.Errorf("device %s has just changed; the kubelet will retry", h.Device)
		case host.ExclusiveNetns && !c.HostNetwork && d.Type != device.Neuron:
			// A second pod on a prepared claim, like any pod of a device plugin, has passed no earlier check.
			return cdi.Edits{}, grant.ErrExclusiveNetns
		}
		all = append(all, edits)
	}
	return grant.Merge(all...), nil
}

// RuntimeErr returns why containers are not being adjusted, or nil.
func (a *Agent) RuntimeErr() error {
	if a.runtime == nil {
		return errors.New("fabricwire runs without NRI")
	}
	return a.runtime.Err()
}

// Running returns the containers that may hold devices, or false if NRI does not show them.
func (a *Agent) Running() ([]nri.Container, bool) {
	if a.runtime == nil {
		return nil, false
	}
	return a.runtime.Running()
}
