package dra

import (
	"context"
	"fmt"
	"slices"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/access"
	"github.com/fabricwire/fabricwire/internal/node/metrics"
	"github.com/fabricwire/fabricwire/nri"
)

// PrepareResourceClaims succeeds or fails for each claim on its own.
func (s kubeletService) PrepareResourceClaims(ctx context.Context, claims []*resourceapi.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	results := map[types.UID]kubeletplugin.PrepareResult{}
	for _, claim := range claims {
		start := time.Now()
		devices, err := s.prepare(ctx, claim)
		if err != nil && s.rebuild(ctx) {
			devices, err = s.prepare(ctx, claim)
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

func (d *Driver) prepare(ctx context.Context, claim *resourceapi.ResourceClaim) ([]kubeletplugin.Device, error) {
	if !slices.ContainsFunc(claim.Status.Allocation.Devices.Results, func(r resourceapi.DeviceRequestAllocationResult) bool {
		return r.Driver == d.options.DriverName
	}) {
		return nil, nil
	}
	// This may ask the API server, so it stays outside the lock.
	g, refusal := d.admit(ctx, claim)
	var surprises []string
	err := d.store.With(func(ledger *grant.Ledger) error {
		now := d.agent.Inventory.Current()
		// A restarted kubelet asks again for claims in use. They keep their terms,
		// whatever has changed on the node since.
		held := ledger.Get(string(claim.UID))
		if stillAllocated(held, claim, d.options.DriverName) {
			g = held
		} else if refusal != nil {
			return refusal
		} else if err := book(ledger, g, now.Host); err != nil {
			return err
		}
		surprises = sharingSurprises(g, ledger.All())
		return d.writeFiles(g, now, held == nil)
	})
	if err != nil {
		return nil, err
	}
	if err := d.agent.RuntimeErr(); err != nil && g.ViaNRI {
		return nil, fmt.Errorf("its pods would start without devices, because they are injected through NRI and %w; enable NRI in the container runtime", err)
	}
	d.statusDue(g)
	for _, surprise := range surprises {
		d.agent.Events.WarnPods(g.Namespace, podsOf(claim), "DeviceShared", surprise)
	}
	wantsMemlock := slices.ContainsFunc(g.Holdings, func(h grant.Holding) bool { return h.Memlock != grant.Inherit })
	if err := d.agent.RuntimeErr(); err != nil && wantsMemlock {
		d.agent.Events.WarnPods(g.Namespace, podsOf(claim), nri.MemlockNotRaised, fmt.Sprintf(
			"claim %s gets its devices, but a container that starts now keeps the runtime's memlock limit, because %v. Enable NRI in the container runtime, or raise the runtime's own LimitMEMLOCK", g, err))
	}
	klog.FromContext(ctx).V(1).Info("Prepared a claim", "claim", g.String(), "devices", len(g.Holdings))
	return d.layout.preparedDevices(g), nil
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
func (d *Driver) admit(ctx context.Context, claim *resourceapi.ResourceClaim) (*grant.Grant, error) {
	g, err := d.grantFor(claim)
	if err != nil {
		return nil, err
	}
	if err := d.checkRivals(g); err != nil {
		return nil, err
	}
	if err := checkShares(claim, d.options.DriverName); err != nil {
		return nil, err
	}
	if host := d.agent.Inventory.Current().Host; host.ExclusiveNetns && holdsVerbs(g, host) {
		for _, user := range g.Pods {
			pod, err := d.options.Client.CoreV1().Pods(g.Namespace).Get(ctx, user.Name, metav1.GetOptions{})
			if err != nil {
				return nil, fmt.Errorf("check whether pod %s uses the host's network: %w", user.Name, err)
			}
			if !pod.Spec.HostNetwork {
				return nil, grant.ErrExclusiveNetns
			}
		}
	}
	return g, d.checkWhole(ctx, claim, g)
}

func holdsVerbs(g *grant.Grant, host device.Snapshot) bool {
	return slices.ContainsFunc(g.Holdings, func(h grant.Holding) bool {
		dev, found := host.Find(h.Device)
		return found && dev.Type != device.Neuron
	})
}

// book records a grant before any spec names it, so that a crash leaves no spec without an owner.
func book(ledger *grant.Ledger, g *grant.Grant, host device.Snapshot) error {
	for _, h := range g.Holdings {
		if _, err := h.Edits(host); err != nil {
			return fmt.Errorf("%w; repair it, or delete the pod so that it gets another", err)
		}
	}
	if damaged := ledger.Damaged(); len(damaged) > 1 || len(damaged) == 1 && damaged[g.UID] == nil {
		return errDamaged
	}
	if err := g.Conflicts(ledger.All()); err != nil {
		return err
	}
	return ledger.Put(g)
}

// UnprepareResourceClaims goes by UID alone, so it works whatever state a file is in.
func (s kubeletService) UnprepareResourceClaims(ctx context.Context, claims []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	results := map[types.UID]error{}
	err := s.store.With(func(ledger *grant.Ledger) error {
		for _, claim := range claims {
			start := time.Now()
			results[claim.UID] = access.Explain(s.release(ledger, string(claim.UID)))
			metrics.Unprepare.Observe(start, results[claim.UID])
			klog.FromContext(ctx).V(1).Info("Unprepared a claim", "claim", claim.String(), "err", results[claim.UID])
		}
		return nil
	})
	return results, err
}

// release frees a claim's devices only once no spec grants them.
func (d *Driver) release(ledger *grant.Ledger, uid string) error {
	if err := cdi.Dir(d.layout.cdiDir).Remove(d.layout.claimSpec(uid)); err != nil {
		return err
	}
	if err := d.layout.removeMetadataOf(uid, ledger.Get(uid)); err != nil {
		return err
	}
	return ledger.Delete(uid)
}
