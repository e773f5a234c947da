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

var errDamaged = errors.New("a claim's state on this node is unreadable, so its devices are not known; " +
	"the kubelet retries, and succeeds once that is rebuilt from the API server or its containers have stopped")

// rebuild restores unreadable state files from the API. A file gives only its
// claim's UID, so the claim is sought among those of this node's pods.
// It reports whether there were any.
func (d *Driver) rebuild(ctx context.Context) bool {
	var damaged map[string]error
	_ = d.store.With(func(ledger *grant.Ledger) error {
		damaged = ledger.Damaged()
		return nil
	})
	if len(damaged) == 0 {
		return false
	}
	logger := klog.FromContext(ctx)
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
	if err = errors.Join(err, d.syncFiles()); err != nil {
		logger.Error(err, "Cannot rebuild claim state; will retry")
	}
	return true
}

func (d *Driver) restore(ledger *grant.Ledger, uid string, claim *resourceapi.ResourceClaim) error {
	if claim == nil || len(holdingsOf(claim, d.options.DriverName)) == 0 {
		if d.mayBeHeld(uid) {
			return nil
		}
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

// mayBeHeld reports whether a container may still have the devices of a claim
// that is gone. Call it under the store's lock.
func (d *Driver) mayBeHeld(uid string) bool {
	containers, seeing := d.agent.Running()
	for _, c := range containers {
		if slices.ContainsFunc(d.namedClaims(c), func(ref claimRef) bool { return ref.uid == uid }) {
			return true
		}
	}
	if seeing && !slices.ContainsFunc(containers, func(c nri.Container) bool { return !c.CDINamesKnown }) {
		return false
	}
	if d.orphans[uid].IsZero() {
		d.orphans[uid] = time.Now()
	}
	return time.Since(d.orphans[uid]) < orphanPatience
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
