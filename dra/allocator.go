// Package dra is the node plugin's allocator for claims. It publishes the node's
// devices as ResourceSlices, and prepares claims for the kubelet. It is no library.
package dra

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/node"
)

const apiTimeout = 10 * time.Second

type allocator struct {
	env *node.Env
	*claimFiles
	*holders
	claims    *claims
	kubelet   *registration
	publisher *publisher
}

// New returns the allocator, with the claims of the last process.
func New(ctx context.Context, env *node.Env) (node.Allocator, error) {
	l := newLayout(env)
	if err := l.checkSockets(); err != nil {
		return nil, err
	}
	a := &allocator{
		env:        env,
		claimFiles: &claimFiles{env: env, layout: l, descriptions: map[string]description{}},
		holders:    &holders{env: env, layout: l, pods: newPodCache(ctx, env.Client, env.NodeName)},
		kubelet:    newRegistration(l),
	}
	a.claims = &claims{env: env, files: a.claimFiles, holders: a.holders, statuses: newStatusWriter(env), orphans: map[string]time.Time{}}
	a.publisher = &publisher{env: env, kubelet: a.kubelet}
	a.claims.rebuild(ctx)
	if err := a.claims.expectEarlier(ctx); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot tell which claims the node had before a reboot; limits may come first")
	}
	return a, nil
}

// Run implements [node.Allocator].
func (a *allocator) Run(ctx context.Context) error {
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return a.claims.statuses.run(ctx) })
	tasks.Go(func() error { return a.claims.sweep(ctx) })
	for state := a.env.State(); !a.mayRegister(state); state = a.env.State() {
		select {
		case <-ctx.Done():
			return tasks.Wait()
		case <-state.Replaced():
		}
	}
	tasks.Go(func() error { return a.kubelet.serve(ctx, a.env, a.claims) })
	tasks.Go(func() error { return a.publisher.run(ctx) })
	tasks.Go(func() error { return a.keepName(ctx) })
	return tasks.Wait()
}

// mayRegister is false while DRANET has the driver's name: the kubelet calls only
// one registrant of a name, and each would delete the other's slices.
//
// A node that serves only limits registers too, since the kubelet lets no pod
// finish whose claims it cannot unprepare.
func (a *allocator) mayRegister(state *node.State) bool {
	c := state.Conflicts.Under(a.env.DriverName)
	nameIsFree := len(c.Rivals)+len(c.Holders) == 0 && (c.Unknown == "" || a.env.DriverName != api.DRANETDriver)
	return nameIsFree && state.MayServe(api.DRA)
}

// keepName stops the plugin if its name is taken again. Its next run waits.
func (a *allocator) keepName(ctx context.Context) error {
	for {
		state := a.env.State()
		if rivals := state.Conflicts.Under(a.env.DriverName).Rivals; len(rivals) > 0 {
			return fmt.Errorf("%s, under the same driver name; restarting to wait until it is gone", rivals[0])
		}
		select {
		case <-ctx.Done():
			return nil
		case <-state.Replaced():
		}
	}
}

// Ready implements [node.Allocator].
func (a *allocator) Ready() error {
	state := a.env.State()
	if !state.Mode.Claims() || !a.kubelet.listening.Load() && !a.mayRegister(state) {
		return nil
	}
	if err := a.kubelet.problem(); err != nil {
		return err
	}
	if !a.publisher.published.Load() {
		return errors.New("devices are not published yet: they are still appearing, or the API server has not accepted them")
	}
	return nil
}

// Live implements [node.Allocator].
func (a *allocator) Live(ctx context.Context) error { return a.kubelet.live(ctx) }
