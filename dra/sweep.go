package dra

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
)

// sweep mends what the kubelet will not: it prepares a claim only when it makes
// a sandbox, and never unprepares one that it has forgotten.
func (c *claims) sweep(ctx context.Context) error {
	var (
		lastBlind time.Time
		suspects  map[string]bool
	)
	for ok := true; ok; ok = wake.Sleep(ctx, sweepInterval) {
		c.rebuild(ctx)
		containers, seeing := c.env.Runtime.Running()
		if !seeing && time.Since(lastBlind) < blindInterval {
			continue
		}
		grants, err := grant.Read(ctx, c.env.Ledger, (*grant.Ledger).All)
		gone := map[string]bool{}
		for _, g := range grants {
			held := slices.ContainsFunc(containers, func(container nri.Container) bool { return c.holders.holds(container, g) })
			if held || !c.claimIsGone(ctx, g) {
				continue
			}
			gone[g.UID] = true
			if seeing || suspects[g.UID] {
				c.drop(ctx, g)
			}
		}
		lastBlind, suspects = time.Now(), gone
		if err == nil {
			err = c.env.Ledger.With(ctx, c.files.removeLitter)
		}
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot remove leftover files")
		}
	}
	return nil
}

func (c *claims) claimIsGone(ctx context.Context, g *grant.Grant) bool {
	claim, err := getClaim(ctx, c.env, g.Namespace, g.Name)
	return apierrors.IsNotFound(err) || err == nil && !stillAllocated(g, claim, c.env.DriverName)
}

func (c *claims) drop(ctx context.Context, g *grant.Grant) {
	err := c.env.Ledger.With(ctx, func(ledger *grant.Ledger) error {
		if ledger.Get(g.UID) != g {
			return nil // prepared again meanwhile, or reloaded; the next sweep decides
		}
		klog.FromContext(ctx).Info("Dropping the grant of a claim that is gone", "claim", g.String())
		return c.files.release(ledger, g.UID)
	})
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot drop a grant", "claim", g.String())
	}
}

// removeLitter deletes metadata that no grant owns, and writes that a crash cut short.
func (f *claimFiles) removeLitter(ledger *grant.Ledger) error {
	if len(ledger.Damaged()) > 0 {
		return nil
	}
	owned := map[string]bool{}
	for _, g := range ledger.All() {
		for _, request := range g.Requests() {
			owned[metadataFile(g, request)] = true
		}
	}
	errs := []error{f.layout.removeMetadata(func(file string) bool { return !owned[file] })}
	entries, _ := os.ReadDir(f.layout.cdiDir)
	for _, entry := range entries {
		// `cdi generate` writes here too, without the lock.
		info, err := entry.Info()
		if err == nil && atomicfile.IsScratch(entry.Name()) && time.Since(info.ModTime()) > sweepInterval {
			errs = append(errs, os.Remove(filepath.Join(f.layout.cdiDir, entry.Name())))
		}
	}
	return errors.Join(errs...)
}
