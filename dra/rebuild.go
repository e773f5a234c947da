package dra

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node/kubelet"
)

// orphanPatience is how long the containers of a force-deleted pod are given to
// stop, where the runtime does not show which containers those are.
const orphanPatience = 2 * time.Minute

// rebuild restores unreadable state files from the API. A file gives only its claim's UID, so the
// claim is sought among those at hand and those that the node knows by name. It reports whether there were any.
func (c *claims) rebuild(ctx context.Context, atHand ...*resourceapi.ResourceClaim) bool {
	logger := klog.FromContext(ctx)
	damaged, err := grant.Read(ctx, c.env.Ledger, (*grant.Ledger).Damaged)
	if err != nil && ctx.Err() == nil {
		logger.Error(err, "Cannot look for unreadable claim state; will retry")
	}
	if len(damaged) == 0 {
		return false
	}
	inUse, err := c.findClaims(ctx, damaged)
	if err == nil {
		for _, claim := range atHand {
			inUse[string(claim.UID)] = claim
		}
		err = c.env.Ledger.With(ctx, func(ledger *grant.Ledger) error {
			var errs []error
			for uid, cause := range damaged {
				if ledger.Damaged()[uid] != nil {
					logger.Error(cause, "Rebuilding unreadable claim state", "claimStillInUse", inUse[uid] != nil)
					errs = append(errs, c.restore(ledger, uid, inUse[uid]))
				}
			}
			return errors.Join(errs...)
		})
	}
	if err = errors.Join(err, c.files.SyncFiles(ctx)); err != nil {
		logger.Error(err, "Cannot rebuild claim state; will retry")
	}
	return true
}

func (c *claims) restore(ledger *grant.Ledger, uid string, claim *resourceapi.ResourceClaim) error {
	// A claim that has outlived its pod may have been allocated on another node since.
	here := func(h grant.Holding) bool { return h.Pool == c.env.NodeName }
	if claim == nil || !slices.ContainsFunc(holdingsOf(claim, c.env.DriverName), here) {
		if c.mayBeHeld(uid) {
			return nil
		}
		return c.files.release(ledger, uid)
	}
	g, err := grantFor(c.env, claim)
	if err != nil {
		return err
	}
	return ledger.Put(g)
}

// mayBeHeld reports whether a container may still have the devices of a claim
// that is gone. Call it under the ledger's lock.
func (c *claims) mayBeHeld(uid string) bool {
	containers, seeing := c.env.Runtime.Running()
	for _, container := range containers {
		if slices.ContainsFunc(c.holders.namedClaims(container), func(ref claimRef) bool { return ref.uid == uid }) {
			return true
		}
	}
	if seeing && !c.env.InjectNRI {
		return false
	}
	if c.orphans[uid].IsZero() {
		c.orphans[uid] = time.Now()
	}
	return time.Since(c.orphans[uid]) < orphanPatience
}

// findClaims returns claims by UID. Their names come from their metadata files, or else from the kubelet.
func (c *claims) findClaims(ctx context.Context, uids map[string]error) (map[string]*resourceapi.ResourceClaim, error) {
	var names []types.NamespacedName
	for uid := range uids {
		if name, found := c.files.layout.claimName(uid); found {
			names = append(names, name)
		}
	}
	if len(names) < len(uids) {
		account, err := kubelet.Ask(ctx, c.env.Files, c.env.KubeletDir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		names = append(names, account.Claims(c.env.DriverName)...)
	}
	found := map[string]*resourceapi.ResourceClaim{}
	for _, name := range names {
		claim, err := getClaim(ctx, c.env, name.Namespace, name.Name)
		if err == nil {
			found[string(claim.UID)] = claim
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return found, nil
}
