// Package deviceplugin is the node plugin's allocator for resource limits. It offers
// the node's devices as extended resources, through the kubelet's device plugin API.
package deviceplugin

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/node"
)

type allocator struct {
	*specFile
	*holders
	env       *node.Env
	tracker   *tracker
	resources []*resource
}

// New returns the allocator, with the pods that the kubelet has given devices before.
func New(ctx context.Context, env *node.Env) (node.Allocator, error) {
	a := &allocator{env: env, specFile: &specFile{env: env}, tracker: &tracker{env: env}}
	a.holders = &holders{env: env, tracker: a.tracker}
	for _, pool := range env.Plan.Published() {
		add := func(name string) {
			a.resources = append(a.resources, &resource{env: env, spec: a.specFile, resend: &a.tracker.resend, pool: pool, name: name})
		}
		if pool.Resource != "" {
			add(pool.Resource)
		}
		if counted, _ := pool.Counted(); counted != pool.Resource {
			add(counted)
		}
	}
	a.tracker.restore(ctx)
	return a, nil
}

// Run implements [node.Allocator].
func (a *allocator) Run(ctx context.Context) error {
	var tasks sync.WaitGroup
	removeDeadSockets(a.env.Files, a.env.DevicePluginDir)
	for _, r := range a.resources {
		tasks.Go(func() { r.keepRegistered(ctx) })
	}
	a.tracker.run(ctx)
	tasks.Wait()
	return nil
}

// Ready implements [node.Allocator].
func (a *allocator) Ready() error {
	for _, r := range a.resources {
		if err := r.ready(); err != nil {
			return err
		}
	}
	return nil
}

// Live implements [node.Allocator].
func (a *allocator) Live(ctx context.Context) error {
	var errs []error
	for _, r := range a.resources {
		errs = append(errs, r.live(ctx))
	}
	return errors.Join(errs...)
}

// servesLimits reports whether the kubelet should know the node's resources. That
// holds even with no device to offer: it starts a pod that names its node without the
// devices of a resource that it does not know, and fails the pod if it knows the resource.
//
// Only an install that is wholly on DRA stays away, since that serves limits through its DeviceClasses.
func servesLimits(env *node.Env, state *node.State) bool {
	return env.Mode.Limits() || state.Mode.Limits()
}

// registers reports whether the resource should be registered now.
func (r *resource) registers(state *node.State) bool {
	switch {
	case !state.MayServe(api.DevicePlugin), r.contested(state):
		// Even an empty list would replace a rival's, if the names are the same.
		return false
	case len(r.held(state)) > 0:
		// The kubelet starts no container of a holder once its plugin has been gone for 5 minutes.
		return true
	case r.hasLimitViaDRA(state) && !state.KubeletSparesDRALimits:
		return false
	}
	// Only a registered plugin can make the kubelet drop an ended pod from its checkpoint.
	return servesLimits(r.env, state) || state.Conflicts.Unlisted()
}

func (r *resource) contested(state *node.State) bool {
	c := state.Conflicts
	return c.Offers(r.name) || c.Contested(api.Class(r.pool.Name), r.name) ||
		r.anyCard(state, func(d node.Device) bool { return c.Contested(d.Class(), r.name) })
}

func (r *resource) anyCard(state *node.State, is func(node.Device) bool) bool {
	return slices.ContainsFunc(state.Devices, func(d node.Device) bool { return d.Pool == r.pool && is(d) })
}

func (r *resource) hasLimitViaDRA(state *node.State) bool {
	return r.anyCard(state, func(d node.Device) bool { return d.LimitViaDRA })
}
