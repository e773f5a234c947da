package dra

import (
	"context"
	"errors"
	"slices"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/nri"
)

// orphanPatience is how long the containers of a force-deleted pod are given to
// stop, where the runtime does not show which containers those are.
const orphanPatience = 2 * time.Minute

// rebuild restores unreadable state files from the API. A file gives only its
// claim's UID, so the claim is sought among those of this node's pods.
// It reports whether there were any.
func (c *claims) rebuild(ctx context.Context) bool {
	logger := klog.FromContext(ctx)
	damaged, err := grant.Read(ctx, c.env.Ledger, (*grant.Ledger).Damaged)
	if err != nil && ctx.Err() == nil {
		logger.Error(err, "Cannot look for unreadable claim state; will retry")
	}
	if len(damaged) == 0 {
		return false
	}
	inUse, err := c.claimsOnNode(ctx)
	if err == nil {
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
	if claim == nil || len(holdingsOf(claim, c.env.DriverName)) == 0 {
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
	if seeing && !slices.ContainsFunc(containers, func(c nri.Container) bool { return !c.CDINamesKnown }) {
		return false
	}
	if c.orphans[uid].IsZero() {
		c.orphans[uid] = time.Now()
	}
	return time.Since(c.orphans[uid]) < orphanPatience
}

func (c *claims) claimsOnNode(ctx context.Context) (map[string]*resourceapi.ResourceClaim, error) {
	listCtx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	pods, err := c.env.Client.CoreV1().Pods(metav1.NamespaceAll).List(listCtx, metav1.ListOptions{FieldSelector: onNode(c.env.NodeName)})
	if err != nil {
		return nil, err
	}
	found := map[string]*resourceapi.ResourceClaim{}
	for i := range pods.Items {
		for _, name := range podClaims(&pods.Items[i]) {
			claim, err := getClaim(ctx, c.env, pods.Items[i].Namespace, name)
			if err == nil {
				found[string(claim.UID)] = claim
			} else if !apierrors.IsNotFound(err) {
				return nil, err
			}
		}
	}
	return found, nil
}
