package dra

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/atomicfile"
	"github.com/fabricwire/fabricwire/internal/host/wake"
	"github.com/fabricwire/fabricwire/nri"
)

const (
	sweepInterval = 30 * time.Second
	// blindInterval replaces sweepInterval without NRI, when nothing shows which
	// containers run. A claim must then be gone at two sweeps in a row.
	blindInterval = 5 * time.Minute
	apiTimeout    = 10 * time.Second
)

// sweep mends what the kubelet will not: it prepares a claim only when it makes
// a sandbox, and never unprepares one that it has forgotten.
func (d *Driver) sweep(ctx context.Context) error {
	var (
		lastBlind time.Time
		suspects  map[string]bool
	)
	for ok := true; ok; ok = wake.Sleep(ctx, sweepInterval) {
		d.rebuild(ctx)
		containers, seeing := d.agent.Running()
		if !seeing && time.Since(lastBlind) < blindInterval {
			continue
		}
		gone := map[string]bool{}
		for _, g := range d.grants() {
			if slices.ContainsFunc(containers, func(c nri.Container) bool { return d.holds(c, g) }) || !d.claimIsGone(ctx, g) {
				continue
			}
			gone[g.UID] = true
			if seeing || suspects[g.UID] {
				d.drop(ctx, g)
			}
		}
		lastBlind, suspects = time.Now(), gone
		if err := d.store.With(d.removeLitter); err != nil {
			klog.FromContext(ctx).Error(err, "Cannot remove leftover files")
		}
	}
	return nil
}

func (d *Driver) getClaim(ctx context.Context, namespace, name string) (*resourceapi.ResourceClaim, error) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	return d.options.Client.ResourceV1().ResourceClaims(namespace).Get(ctx, name, metav1.GetOptions{})
}

func (d *Driver) claimIsGone(ctx context.Context, g *grant.Grant) bool {
	claim, err := d.getClaim(ctx, g.Namespace, g.Name)
	return apierrors.IsNotFound(err) || err == nil && !stillAllocated(g, claim, d.options.DriverName)
}

func (d *Driver) drop(ctx context.Context, g *grant.Grant) {
	err := d.store.With(func(ledger *grant.Ledger) error {
		if ledger.Get(g.UID) != g {
			return nil // prepared again meanwhile, or reloaded; the next sweep decides
		}
		klog.FromContext(ctx).Info("Dropping the grant of a claim that is gone", "claim", g.String())
		return d.release(ledger, g.UID)
	})
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot drop a grant", "claim", g.String())
	}
}

// removeLitter deletes metadata that no grant owns, and writes that a crash cut short.
func (d *Driver) removeLitter(ledger *grant.Ledger) error {
	if len(ledger.Damaged()) > 0 {
		return nil
	}
	owned := map[string]bool{}
	for _, g := range ledger.All() {
		for _, request := range g.Requests() {
			owned[metadataFile(g, request)] = true
		}
	}
	errs := []error{d.layout.removeMetadata(func(file string) bool { return !owned[file] })}
	entries, _ := os.ReadDir(d.layout.cdiDir)
	for _, entry := range entries {
		// `cdi generate` writes here too, without the lock.
		if info, err := entry.Info(); err == nil && atomicfile.IsScratch(entry.Name()) && time.Since(info.ModTime()) > sweepInterval {
			errs = append(errs, os.Remove(filepath.Join(d.layout.cdiDir, entry.Name())))
		}
	}
	return errors.Join(errs...)
}
