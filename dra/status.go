package dra

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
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
	"github.com/fabricwire/fabricwire/internal/node"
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

// statusWriter writes each prepared device into its claim's status.
type statusWriter struct {
	env *node.Env
	// queue holds the UIDs of claims whose status may be out of date.
	queue   workqueue.TypedRateLimitingInterface[string]
	lastDue atomic.Pointer[time.Time]

	mu sync.Mutex
	// atHand has queued claims as their prepare read them, by UID.
	atHand map[string]*resourceapi.ResourceClaim
}

func newStatusWriter(env *node.Env) *statusWriter {
	limiter := workqueue.NewTypedItemExponentialFailureRateLimiter[string](statusDelay, 5*time.Minute)
	return &statusWriter{env: env, queue: workqueue.NewTypedRateLimitingQueue(limiter), atHand: map[string]*resourceapi.ResourceClaim{}}
}

func (w *statusWriter) run(ctx context.Context) error {
	var writing sync.WaitGroup
	if w.env.ClaimStatus {
		writing.Go(func() { w.writeQueued(ctx) })
		w.queueChanged(ctx)
	}
	// From now on the queue drops what it is given.
	w.queue.ShutDown()
	writing.Wait()
	return nil
}

// prepared is due for a claim that has just been read, which spares its write a request.
func (w *statusWriter) prepared(g *grant.Grant, claim *resourceapi.ResourceClaim) {
	if w.queue.ShuttingDown() {
		return
	}
	w.mu.Lock()
	w.atHand[g.UID] = claim
	w.mu.Unlock()
	w.due(g)
}

func (w *statusWriter) take(uid string) *resourceapi.ResourceClaim {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer delete(w.atHand, uid)
	return w.atHand[uid]
}

// due returns at once, and cannot fail.
func (w *statusWriter) due(g *grant.Grant) {
	w.lastDue.Store(new(time.Now()))
	w.queue.Add(g.UID)
}

// awaitLull returns once no claim has come due for a while, or at the deadline. It reports whether ctx has lasted.
func (w *statusWriter) awaitLull(ctx context.Context, deadline time.Time) bool {
	for {
		rest := min(statusDelay-time.Since(*w.lastDue.Load()), time.Until(deadline))
		if rest <= 0 || !wake.Sleep(ctx, rest) {
			return ctx.Err() == nil
		}
	}
}

// queueChanged covers the claims from before the driver started, and then
// those whose devices change.
func (w *statusWriter) queueChanged(ctx context.Context) {
	var before *device.Snapshot
	for {
		state := w.env.State()
		var retry <-chan time.Time
		if err := w.queueChangedSince(ctx, before, state.Host); err == nil {
			before = &state.Host
		} else {
			retry = time.After(statusPatience)
		}
		select {
		case <-ctx.Done():
			return
		case <-state.Replaced():
		case <-retry:
		}
	}
}

// queueChangedSince takes every claim for changed if before is nil.
func (w *statusWriter) queueChangedSince(ctx context.Context, before *device.Snapshot, now device.Snapshot) error {
	if reflect.DeepEqual(before, &now) {
		return nil
	}
	grants, err := grant.Read(ctx, w.env.Ledger, (*grant.Ledger).All)
	for _, g := range grants {
		if before == nil || !equality.Semantic.DeepEqual(w.statusOf(g, *before), w.statusOf(g, now)) {
			w.due(g)
		}
	}
	return err
}

// writeQueued never has to remove an entry: the API server does so when it
// deallocates the claim.
func (w *statusWriter) writeQueued(ctx context.Context) {
	var deadline time.Time
	for {
		backlog := w.queue.Len() > 0
		uid, shutdown := w.queue.Get()
		if shutdown {
			return
		}
		if !backlog || deadline.IsZero() {
			deadline = time.Now().Add(statusPatience)
		}
		if !w.awaitLull(ctx, deadline) {
			return
		}
		switch err := w.write(ctx, uid); {
		case err == nil, apierrors.IsNotFound(err):
			w.queue.Forget(uid)
		case errors.Is(err, errStatusDropped):
			w.env.Events.WarnNode("ClaimStatusUnavailable", err.Error())
			w.queue.ShutDown()
			return
		case apierrors.IsForbidden(err):
			w.env.Events.WarnNode("ClaimStatusUnavailable", fmt.Sprintf("pods get their devices, but claims do not show them: %v; "+
				"let the driver update resourceclaims/status and resourceclaims/driver as the chart does, or set --claim-status=false", err))
			w.queue.AddRateLimited(uid)
		default:
			if !apierrors.IsConflict(err) && ctx.Err() == nil {
				klog.FromContext(ctx).Error(err, "Cannot write a claim's status; will retry", "uid", uid)
			}
			w.queue.AddRateLimited(uid)
		}
		w.queue.Done(uid)
	}
}

func (w *statusWriter) write(ctx context.Context, uid string) error {
	claim := w.take(uid)
	g, err := grant.Read(ctx, w.env.Ledger, func(l *grant.Ledger) *grant.Grant { return l.Get(uid) })
	if g == nil {
		return err
	}
	// That copy may be out of date. Only a write finds out, since the API server then refuses it.
	if claim != nil {
		if sent, err := w.update(ctx, g, claim); sent && !apierrors.IsConflict(err) {
			return err
		}
	}
	if claim, err = getClaim(ctx, w.env, g.Namespace, g.Name); err == nil {
		_, err = w.update(ctx, g, claim)
	}
	return err
}

// update sends nothing if claim is right already, or is no longer g's.
func (w *statusWriter) update(ctx context.Context, g *grant.Grant, claim *resourceapi.ResourceClaim) (sent bool, err error) {
	merged := mergeStatus(claim.Status.Devices, w.statusOf(g, w.env.State().Host))
	if !stillAllocated(g, claim, w.env.DriverName) || equality.Semantic.DeepEqual(merged, claim.Status.Devices) {
		return false, nil
	}
	next := *claim
	// The API server keeps the managed fields of an object that comes without any.
	next.ManagedFields, next.Status.Devices = nil, merged
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	stored, err := w.env.Client.ResourceV1().ResourceClaims(g.Namespace).UpdateStatus(ctx, &next, metav1.UpdateOptions{})
	if err == nil && len(stored.Status.Devices) == 0 {
		return true, errStatusDropped
	}
	return true, err
}

// statusOf gives a device that has gone no data, since its node may be another card's by now.
func (w *statusWriter) statusOf(g *grant.Grant, host device.Snapshot) []resourceapi.AllocatedDeviceStatus {
	var entries []resourceapi.AllocatedDeviceStatus
	for _, h := range g.Holdings {
		entry := resourceapi.AllocatedDeviceStatus{Driver: w.env.DriverName, Pool: h.Pool, Device: h.Device}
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
