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

	"github.com/fabricwire/fabricwire/internal/atomicfile"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/wake"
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
		containers, seeing := d.running()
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
		owned[metadataDirName(g)] = true
	}
	var errs []error
	entries, _ := os.ReadDir(d.layout.metadataRoot())
	for _, entry := range entries {
		if !owned[entry.Name()] {
			errs = append(errs, os.RemoveAll(filepath.Join(d.layout.metadataRoot(), entry.Name())))
		}
	}
	entries, _ = os.ReadDir(d.layout.cdiDir)
	for _, entry := range entries {
		// `cdi generate` writes here too, without the lock.
		if info, err := entry.Info(); err == nil && atomicfile.IsScratch(entry.Name()) && time.Since(info.ModTime()) > sweepInterval {
			errs = append(errs, os.Remove(filepath.Join(d.layout.cdiDir, entry.Name())))
		}
	}
	return errors.Join(errs...)
}

// rebuild restores unreadable state files from the API. A file gives only its
// claim's UID, so the claim is sought among those of this node's pods.
func (d *Driver) rebuild(ctx context.Context) {
	logger := klog.FromContext(ctx)
	var damaged map[string]error
	_ = d.store.With(func(ledger *grant.Ledger) error {
		damaged = ledger.Damaged()
		return nil
	})
	if len(damaged) == 0 {
		return
	}
	claims, err := d.claimsOnNode(ctx)
	if err == nil {
		err = d.store.With(func(ledger *grant.Ledger) error {
			var errs []error
			for uid, cause := range damaged {
				if ledger.Damaged()[uid] != nil {
					logger.Error(cause, "Rebuilding unreadable claim state", "claimStillInUse", claims[uid] != nil)
					errs = append(errs, d.restore(ledger, uid, claims[uid]))
				}
			}
			return errors.Join(errs...)
		})
	}
	if err = errors.Join(err, d.syncSpecs()); err != nil {
		logger.Error(err, "Cannot rebuild claim state; will retry")
	}
}

func (d *Driver) restore(ledger *grant.Ledger, uid string, claim *resourceapi.ResourceClaim) error {
	if claim == nil || len(holdingsOf(claim, d.options.DriverName)) == 0 {
		return d.release(ledger, uid)
	}
	g, err := d.grantFor(claim)
	if err != nil {
		return err
	}
	// Which names the kubelet replays is lost. A spec that it never names does no harm.
	g.ViaNRI = false
	return ledger.Put(g)
}

func (d *Driver) claimsOnNode(ctx context.Context) (map[string]*resourceapi.ResourceClaim, error) {
	listCtx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	pods, err := d.options.Client.CoreV1().Pods(metav1.NamespaceAll).List(listCtx, metav1.ListOptions{FieldSelector: onNode(d.options.NodeName)})
	if err != nil {
		return nil, err
	}
	claims := map[string]*resourceapi.ResourceClaim{}
	for i := range pods.Items {
		for _, name := range podClaims(&pods.Items[i]) {
			claim, err := d.getClaim(ctx, pods.Items[i].Namespace, name)
			if err == nil {
				claims[string(claim.UID)] = claim
			} else if !apierrors.IsNotFound(err) {
				return nil, err
			}
		}
	}
	return claims, nil
}
