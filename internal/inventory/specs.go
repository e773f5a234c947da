package inventory

import (
	"context"
	"path/filepath"
	"time"

	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/access"
	"github.com/fabricwire/fabricwire/internal/host/dirwatch"
	"github.com/fabricwire/fabricwire/internal/host/wake"
)

// Specs are a plugin's files in the CDI directory.
type Specs struct {
	Dir string
	// InUse reports whether a file of that name should exist.
	InUse func(file string) bool
	// Sync makes the files right for the current hardware.
	Sync func() error
	// Synced is told how the hardware has changed since it was last called.
	Synced func(before, now device.Snapshot)
}

// KeepSpecs syncs when the hardware changes or a spec in use is deleted, until ctx ends.
func (i *Inventory) KeepSpecs(ctx context.Context, specs Specs) {
	const retryDelay, resyncInterval = 2 * time.Second, time.Minute
	logger := klog.FromContext(ctx)
	var deleted wake.Signal
	err := dirwatch.Start(ctx, []string{filepath.Dir(specs.Dir), specs.Dir}, func(event dirwatch.Event) {
		if event.Path == "" || event.Path == specs.Dir || event.Gone && specs.InUse(filepath.Base(event.Path)) {
			deleted.Fire()
		}
	})
	if err != nil {
		logger.Error(err, "Cannot watch the CDI directory; a deleted spec is restored at the next resync")
	}
	for before := i.Current().Host; ; {
		changed, lost, next := i.Changed.Wait(), deleted.Wait(), resyncInterval
		now := i.Current().Host
		if err := specs.Sync(); err != nil && ctx.Err() == nil {
			logger.Error(access.Explain(err), "Cannot update CDI specs; will retry")
			next = retryDelay
		}
		specs.Synced(before, now)
		before = now
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-time.After(next):
		case <-lost:
			wake.Sleep(ctx, 100*time.Millisecond) // let whoever is deleting finish
		}
	}
}
