package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/access"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/node/metrics"
)

// claims takes a claim from its prepare to its end.
type claims struct {
	env      *node.Env
	files    *claimFiles
	holders  *holders
	statuses *statusWriter
	// orphans tells since when each damaged claim has been gone. It belongs to the ledger's lock.
	orphans map[string]time.Time
}

var errNoClaims = errors.New("this node now offers its devices only through the device plugin API, and takes no new claims; " +
	"delete the pod so that it is scheduled again")

// PrepareResourceClaims succeeds or fails for each claim on its own.
func (c *claims) PrepareResourceClaims(ctx context.Context, batch []*resourceapi.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	results := map[types.UID]kubeletplugin.PrepareResult{}
	for _, claim := range batch {
		start := time.Now()
		devices, err := c.prepare(ctx, claim)
		if err != nil && c.rebuild(ctx, claim) {
			devices, err = c.prepare(ctx, claim)
		}
		metrics.Prepare.Observe(start, err)
		if err != nil {
			err = fmt.Errorf("claim %s/%s: %w", claim.Namespace, claim.Name, access.Explain(err))
			klog.FromContext(ctx).Error(err, "Refused a claim")
		}
		results[claim.UID] = kubeletplugin.PrepareResult{Devices: devices, Err: err}
	}
	return results, nil
}

func (c *claims) prepare(ctx context.Context, claim *resourceapi.ResourceClaim) ([]kubeletplugin.Device, error) {
	if !slices.ContainsFunc(claim.Status.Allocation.Devices.Results, func(r resourceapi.DeviceRequestAllocationResult) bool {
		return r.Driver == c.env.DriverName
	}) {
		return nil, nil
	}
	// This may ask the API server, so it stays outside the lock.
	g, refusal := c.admit(ctx, claim)
	err := c.env.Ledger.With(ctx, func(ledger *grant.Ledger) error {
		state := c.env.State()
		host := state.Host
		// A restarted kubelet asks again for claims in use. They keep their terms,
		// whatever has changed on the node since.
		held := ledger.Get(string(claim.UID))
		if stillAllocated(held, claim, c.env.DriverName) {
			g = held
		} else if refusal != nil {
			return refusal
		} else if err := checkInService(state, claim, c.env.DriverName); err != nil && !ledger.HeldBeforeReboot(g.UID) {
			return err
		} else if err := book(ledger, g, host); err != nil {
			return err
		}
		return c.files.write(g, host, held == nil)
	})
	if err != nil {
		return nil, err
	}
	if err := c.env.Runtime.Err(); err != nil && g.ViaNRI {
		return nil, fmt.Errorf("its pods would start without devices, because they are injected through NRI and %w; enable NRI in the container runtime", err)
	}
	// A claim in use gets this far, and its pod's next sandbox would have no devices.
	if err := c.env.State().Delivery.Err(); err != nil {
		return nil, err
	}
	c.statuses.prepared(g, claim)
	for _, surprise := range sharingSurprises(g) {
		c.env.Events.WarnPods(g.Namespace, podsOf(claim), "DeviceShared", surprise)
	}
	c.env.WarnOfShortfall(g.Namespace, podsOf(claim), needsOf(g, c.env.State().Host))
	klog.FromContext(ctx).V(1).Info("Prepared a claim", "claim", g.String(), "devices", len(g.Holdings))
	return c.files.layout.preparedDevices(g), nil
}

// preparedDevices is the answer to the kubelet. A request's first device brings its metadata file.
func (l layout) preparedDevices(g *grant.Grant) []kubeletplugin.Device {
	devices, kind, seen := make([]kubeletplugin.Device, len(g.Holdings)), l.claimKind()+"=", map[string]bool{}
	for i, h := range g.Holdings {
		out := kubeletplugin.Device{Requests: []string{h.Request}, PoolName: h.Pool, DeviceName: h.Device}
		if !g.ViaNRI {
			out.CDIDeviceIDs = []string{kind + deviceEntry(g, h)}
		}
		if !seen[h.Request] {
			seen[h.Request] = true
			out.CDIDeviceIDs = append(out.CDIDeviceIDs, kind+requestEntry(g, h.BaseRequest()))
		}
		if h.ShareID != "" {
			out.ShareID = new(types.UID(h.ShareID))
		}
		devices[i] = out
	}
	return devices
}

// admit makes the checks that need no lock.
func (c *claims) admit(ctx context.Context, claim *resourceapi.ResourceClaim) (*grant.Grant, error) {
	g, err := grantFor(c.env, claim)
	if err != nil {
		return nil, err
	}
	if mode := c.env.State().Mode; mode != "" && !mode.Claims() {
		return nil, errNoClaims
	}
	if err := c.env.State().Delivery.Err(); err != nil {
		return nil, err
	}
	// The cards are read while the other checks run.
	healthy := checkHealth(c.env, claim)
	if err := c.checkRivals(g); err != nil {
		return nil, err
	}
	if err := checkShares(claim, c.env.DriverName); err != nil {
		return nil, err
	}
	if err := checkAll(ctx, c.env, claim, g); err != nil {
		return nil, err
	}
	return g, healthy()
}

// checkRivals refuses a claim that was allocated before a conflict was published,
// or that tolerates the taint.
func (c *claims) checkRivals(g *grant.Grant) error {
	host := c.env.State().Host
	var devices []device.Device
	for _, h := range g.Holdings {
		if dev, found := host.Find(h.Device); found && !h.Admin {
			devices = append(devices, dev)
		}
	}
	return c.env.Rivals.Admit(devices...)
}

// book records a grant before any spec names it, so that a crash leaves no spec without an owner.
func book(ledger *grant.Ledger, g *grant.Grant, host device.Snapshot) error {
	for _, h := range g.Holdings {
		if _, err := h.Edits(host); err != nil {
			return fmt.Errorf("%w; repair it, or delete the pod so that it gets another", err)
		}
	}
	return ledger.AdmitClaim(g, time.Now())
}

// UnprepareResourceClaims goes by UID alone, so it works whatever state a file is in.
func (c *claims) UnprepareResourceClaims(ctx context.Context, batch []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	results := map[types.UID]error{}
	err := c.env.Ledger.With(ctx, func(ledger *grant.Ledger) error {
		for _, claim := range batch {
			start := time.Now()
			results[claim.UID] = access.Explain(c.files.release(ledger, string(claim.UID)))
			metrics.Unprepare.Observe(start, results[claim.UID])
			klog.FromContext(ctx).V(1).Info("Unprepared a claim", "claim", claim.String(), "err", results[claim.UID])
		}
		return nil
	})
	return results, err
}
