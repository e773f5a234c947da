// Package deviceplugin is the node plugin's allocator for resource limits. It offers
// the node's devices as extended resources, through the kubelet's device plugin API.
package deviceplugin

import (
	"context"
	"errors"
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

// registers reports whether a class should be registered now. Beside a rival it is
// not: even an empty list would replace the rival's, if the names are the same.
func registers(env *node.Env, state *node.State, class api.Class) bool {
	return servesLimits(env, state) && state.MayServe(api.DevicePlugin) && !state.Conflicts.Contested(class)
}
