package dra

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/wake"
)

const (
	// statusDelay must pass without a prepare, so that no write competes with the start of pods.
	statusDelay = time.Second
	// statusPatience bounds the wait for such a lull.
	statusPatience = 10 * time.Second
)

var errStatusDropped = errors.New("claims will not show their devices, because this cluster drops device status; " +
	"turn on the API server's feature gate DRAResourceClaimDeviceStatus, and restart the driver")

// statusData is a device's data in a claim's status. The fields are in
// alphabetical order: a JSON patch to the claim sorts them, and the API server
// would take the changed bytes for a write to this driver's entries.
type statusData struct {
	IBName     string      `json:"ibName,omitempty"`
	Node       string      `json:"node"`
	PCIAddress string      `json:"pciAddress,omitempty"`
	Type       device.Type `json:"type"`
}

// statusQueue holds the UIDs of claims whose status may be out of date.
type statusQueue struct {
	workqueue.TypedRateLimitingInterface[string]
	lastDue atomic.Pointer[time.Time]
}

// awaitLull returns once no claim has come due for a while, or at the deadline. It reports whether ctx has lasted.
func (q *statusQueue) awaitLull(ctx context.Context, deadline time.Time) bool {
	for {
		rest := min(statusDelay-time.Since(*q.lastDue.Load()), time.Until(deadline))
		if rest <= 0 || !wake.Sleep(ctx, rest) {
			return ctx.Err() == nil
		}
	}
}

func (d *Driver) startStatus() {
	if !d.options.ClaimStatus {
		return
	}
	limiter := workqueue.NewTypedItemExponentialFailureRateLimiter[string](statusDelay, 5*time.Minute)
	d.statuses = &statusQueue{TypedRateLimitingInterface: workqueue.NewTypedRateLimitingQueue(limiter)}
	d.agent.Go(d.queueStatuses)
	d.agent.Go(d.writeStatuses)
}

// statusDue returns at once, and cannot fail.
func (d *Driver) statusDue(g *grant.Grant) {
	if d.statuses != nil {
		d.statuses.lastDue.Store(new(time.Now()))
		d.statuses.Add(g.UID)
	}
}

// queueStatuses covers the claims from before the driver started, and then
// those whose devices change.
func (d *Driver) queueStatuses(ctx context.Context) error {
	defer d.statuses.ShutDown()
	var before *device.Snapshot
	for {
		changed, now := d.agent.Inventory.Changed.Wait(), d.agent.Inventory.Current().Host
		for _, g := range d.grants() {
			if before == nil || !equality.Semantic.DeepEqual(d.statusOf(g, *before), d.statusOf(g, now)) {
				d.statusDue(g)
			}
		}
		before = &now
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		}
	}
}

// writeStatuses never has to remove an entry: the API server does so when it
// deallocates the claim.
func (d *Driver) writeStatuses(ctx context.Context) error {
	var deadline time.Time
	for {
		backlog := d.statuses.Len() > 0
		uid, shutdown := d.statuses.Get()
		if shutdown {
			return nil
		}
		if !backlog || deadline.IsZero() {
			deadline = time.Now().Add(statusPatience)
		}
		if !d.statuses.awaitLull(ctx, deadline) {
			return nil
		}
		switch err := d.writeStatus(ctx, uid); {
		case err == nil, apierrors.IsNotFound(err):
			d.statuses.Forget(uid)
		case errors.Is(err, errStatusDropped):
			d.agent.Events.WarnNode("ClaimStatusUnavailable", err.Error())
			d.statuses.ShutDown()
			return nil
		case apierrors.IsForbidden(err):
			d.agent.Events.WarnNode("ClaimStatusUnavailable", fmt.Sprintf("pods get their devices, but claims do not show them: %v; "+
				"let the driver update resourceclaims/status and resourceclaims/driver as the chart does, or set --claim-status=false", err))
			d.statuses.AddRateLimited(uid)
		default:
			if !apierrors.IsConflict(err) && ctx.Err() == nil {
				klog.FromContext(ctx).Error(err, "Cannot write a claim's status; will retry", "uid", uid)
			}
			d.statuses.AddRateLimited(uid)
		}
		d.statuses.Done(uid)
	}
}

func (d *Driver) writeStatus(ctx context.Context, uid string) error {
	var g *grant.Grant
	err := d.store.With(func(ledger *grant.Ledger) error {
		g = ledger.Get(uid)
		return nil
	})
	if g == nil {
		return err
	}
	claim, err := d.getClaim(ctx, g.Namespace, g.Name)
	if err != nil || !stillAllocated(g, claim, d.options.DriverName) {
		return err
	}
	merged := mergeStatus(claim.Status.Devices, d.statusOf(g, d.agent.Inventory.Current().Host))
	if equality.Semantic.DeepEqual(merged, claim.Status.Devices) {
		return nil
	}
	claim.Status.Devices = merged
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	stored, err := d.options.Client.ResourceV1().ResourceClaims(g.Namespace).UpdateStatus(ctx, claim, metav1.UpdateOptions{})
	if err == nil && len(stored.Status.Devices) == 0 {
		return errStatusDropped
	}
	return err
}

// statusOf gives a device that has gone no data, since its node may be another card's by now.
func (d *Driver) statusOf(g *grant.Grant, host device.Snapshot) []resourceapi.AllocatedDeviceStatus {
	var entries []resourceapi.AllocatedDeviceStatus
	for _, h := range g.Holdings {
		entry := resourceapi.AllocatedDeviceStatus{Driver: d.options.DriverName, Pool: h.Pool, Device: h.Device}
		if h.ShareID != "" {
			entry.ShareID = &h.ShareID
		}
		ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionTrue, Reason: "Prepared"}
		if _, err := h.Edits(host); err != nil {
			ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, "DeviceUnusable", err.Error()
		} else if dev, found := host.Find(h.Device); found {
			data, _ := json.Marshal(statusData{IBName: dev.IBName, Node: dev.Nodes[0].Path, PCIAddress: dev.Address, Type: dev.Type})
			entry.Data = &runtime.RawExtension{Raw: data}
			if !dev.Up() {
				ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, "PortDown", "no port is active"
			}
		}
		entry.Conditions = []metav1.Condition{ready}
		entries = append(entries, entry)
	}
	return entries
}

// mergeStatus leaves other drivers' entries, and others' conditions, as and where they are.
func mergeStatus(existing, own []resourceapi.AllocatedDeviceStatus) []resourceapi.AllocatedDeviceStatus {
	merged := slices.Clone(existing)
	for _, entry := range own {
		i := slices.IndexFunc(merged, func(e resourceapi.AllocatedDeviceStatus) bool {
			return e.Driver == entry.Driver && e.Pool == entry.Pool && e.Device == entry.Device && equality.Semantic.DeepEqual(e.ShareID, entry.ShareID)
		})
		var conditions []metav1.Condition
		if i < 0 {
			i, merged = len(merged), append(merged, entry)
		} else {
			conditions = slices.Clone(merged[i].Conditions)
		}
		meta.SetStatusCondition(&conditions, entry.Conditions[0])
		merged[i].Data, merged[i].Conditions = entry.Data, conditions
	}
	return merged
}
