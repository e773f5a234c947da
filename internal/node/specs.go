package node

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/access"
	"github.com/fabricwire/fabricwire/internal/host/dirwatch"
	"github.com/fabricwire/fabricwire/internal/host/wake"
	"github.com/fabricwire/fabricwire/nri"
)

const syncRetry, syncInterval = 2 * time.Second, time.Minute

// keepFiles syncs the allocators' files now, and again when the State changes or a spec in use is deleted.
func (p *Plugin) keepFiles(ctx context.Context) {
	deleted := p.watchSpecs(p.supporting.ctx)
	state, lost := p.env.State(), deleted.Wait()
	due := time.After(p.syncFiles(ctx))
	p.background(func(ctx context.Context) error {
		// A card may have failed while no plugin ran.
		p.warnHolders(ctx, state.withFailedCards(), state.Host)
		for {
			select {
			case <-ctx.Done():
				return nil
			case <-state.Replaced():
				// A sync reads every claim's files under the ledger's lock, so it would hold up the prepares that follow.
				if next := p.env.State(); next.differsOnlyInShares(state) {
					state = next
					continue
				}
			case <-due:
			case <-lost:
				wake.Sleep(ctx, 100*time.Millisecond) // let whoever is deleting finish
			}
			before := state
			state, lost = p.env.State(), deleted.Wait()
			due = time.After(p.syncFiles(ctx))
			p.warnHolders(ctx, before.Host, state.Host)
		}
	})
}

// syncFiles returns how soon it should be called again.
func (p *Plugin) syncFiles(ctx context.Context) time.Duration {
	var errs []error
	for _, allocator := range p.allocators {
		errs = append(errs, allocator.SyncFiles(ctx))
	}
	if err := errors.Join(errs...); err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(access.Explain(err), "Cannot update CDI specs; will retry")
		return syncRetry
	}
	return syncInterval
}

// watchSpecs returns a signal that fires when a spec in use may have been deleted.
func (p *Plugin) watchSpecs(ctx context.Context) *wake.Signal {
	deleted, dir := &wake.Signal{}, p.env.CDIDir
	err := dirwatch.Start(ctx, []string{filepath.Dir(dir), dir}, func(event dirwatch.Event) {
		wants := func(a Allocator) bool { return a.WantsSpec(ctx, filepath.Base(event.Path)) }
		if event.Path == "" || event.Path == dir || event.Gone && slices.ContainsFunc(p.allocators, wants) {
			deleted.Fire()
		}
	})
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot watch the CDI directory; a deleted spec is restored at the next resync")
	}
	return deleted
}

// warnHolders tells the pods whose devices went, came back or were renumbered.
func (p *Plugin) warnHolders(ctx context.Context, before, now device.Snapshot) {
	news := grant.Changes(before, now)
	if len(news) == 0 {
		return
	}
	for _, holder := range p.holders(ctx) {
		for _, h := range holder.Holdings {
			message := news[h.Device]
			if message == "" || holder.Pod.UID == "" {
				continue
			}
			if holder.Claim != "" {
				message = "claim " + holder.Namespace + "/" + holder.Claim + ": " + message
			}
			p.env.Events.WarnPods(holder.Namespace, []grant.Pod{holder.Pod}, nri.DeviceChanged, message)
		}
	}
}

// holders returns those of every allocator that can tell.
func (p *Plugin) holders(ctx context.Context) []Holder {
	var all []Holder
	for _, allocator := range p.allocators {
		holders, err := allocator.Holders(ctx)
		if err != nil {
			klog.FromContext(ctx).Error(err, "Cannot tell which pods hold devices")
		}
		all = append(all, holders...)
	}
	return all
}
