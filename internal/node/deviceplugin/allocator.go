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
	for _, class := range api.Classes {
		if name := env.Resources[class]; name != "" {
			a.resources = append(a.resources, &resource{env: env, spec: a.specFile, resend: &a.tracker.resend, class: class, name: name})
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

// registers reports whether a class should be registered now.
func registers(env *node.Env, state *node.State, class api.Class) bool {
	switch {
	case !state.MayServe(api.DevicePlugin), state.Conflicts.Contested(class, env.Resources[class]):
		// Even an empty list would replace a rival's, if the names are the same.
		return false
	case anyCard(state, class, func(d node.Device) bool { return len(d.LimitIDs) > 0 }):
		// The kubelet starts no container of a holder once its plugin has been gone for 5 minutes.
		return true
	case hasLimitViaDRA(state, class) && !state.KubeletSparesDRALimits:
		return false
	}
	// Only a registered plugin can make the kubelet drop an ended pod from its checkpoint.
	return servesLimits(env, state) || state.Conflicts.Unlisted()
}

func anyCard(state *node.State, class api.Class, is func(node.Device) bool) bool {
	return slices.ContainsFunc(state.Devices, func(d node.Device) bool { return d.Class() == class && is(d) })
}

func hasLimitViaDRA(state *node.State, class api.Class) bool {
	return anyCard(state, class, func(d node.Device) bool { return d.LimitViaDRA })
}
