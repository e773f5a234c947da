package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/dynamic-resource-allocation/resourceslice"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/node/rival"
)

// restoreDelay is how long a slice that somebody deleted stays away. The
// library's default is 30 s, in which no pod can be scheduled to the node.
const restoreDelay = 5 * time.Second

// gatedQueue holds the slice controller's work back until open is closed. Pods
// must not be sent to a node whose kubelet cannot reach the plugin, yet the
// controller's slow start can overlap the registration.
type gatedQueue struct {
	workqueue.TypedRateLimitingInterface[string]
	open, quit <-chan struct{}
	synced     *atomic.Bool
}

// Forget is how the controller marks a sync that succeeded.
func (q gatedQueue) Forget(pool string) {
	q.synced.Store(true)
	q.TypedRateLimitingInterface.Forget(pool)
}

func (q gatedQueue) Get() (pool string, shutdown bool) {
	select {
	case <-q.open:
		return q.TypedRateLimitingInterface.Get()
	case <-q.quit:
		return "", true
	}
}

// publish keeps the node's slices equal to the inventory.
func (d *Driver) publish(ctx context.Context) error {
	logger := klog.FromContext(ctx).WithName("slices")
	var controller *resourceslice.Controller
	var owner types.UID
	defer func() { controller.Stop() }()

	taints, taintsDropped := true, make(chan struct{})
	dropTaints := sync.OnceFunc(func() { close(taintsDropped) })
	shares, sharesDropped := d.options.Shares, make(chan struct{})
	dropShares := sync.OnceFunc(func() { close(sharesDropped) })
	onError := func(ctx context.Context, err error, msg string) {
		handled := false
		if dropped, ok := errors.AsType[*resourceslice.DroppedFieldsError](err); ok {
			for feature, drop := range map[string]func(){"DRADeviceTaints": dropTaints, "DRAConsumableCapacity": dropShares} {
				if slices.Contains(dropped.DisabledFeatures(), feature) {
					drop()
					handled = true
				}
			}
		}
		if !handled && ctx.Err() == nil {
			logger.Error(err, msg)
			d.agent.Events.WarnNode("PublishFailed", fmt.Sprintf("cannot publish this node's devices: %v", err))
		}
	}
	for noTaints, noShares := taintsDropped, sharesDropped; ; {
		// A kubelet that restarts deletes the slices, and then registers the plugin again.
		changed, registered := d.agent.Inventory.Changed.Wait(), d.kubelet.renewed.Wait()
		if now := d.agent.Inventory.Current(); now.Settled {
			resources := d.resources(now.States, taints, shares)
			if controller == nil {
				var err error
				owner = d.nodeUID(ctx)
				if controller, err = d.startController(klog.NewContext(ctx, logger), owner, resources, onError); err != nil {
					return err
				}
			} else {
				controller.Update(resources)
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-registered:
			// A controller keeps its first owner. After the Node is made again, the garbage collector would delete each slice.
			if controller != nil && owner != d.nodeUID(ctx) {
				controller.Stop()
				controller = nil
			}
		case <-noTaints:
			logger.Info("This cluster has no device taints, so unhealthy devices are withdrawn")
			taints, noTaints = false, nil
		case <-noShares:
			d.agent.Events.WarnNode("SharingUnavailable", sharingUnavailable)
			shares, noShares = 1, nil
		}
	}
}

func (d *Driver) resources(states []health.State, taints bool, shares int) *resourceslice.DriverResources {
	pool := buildSlices(d.agent.Rivals.Conflicts().Withhold(states), taints)
	if d.options.DRANETAttributes || d.options.DriverName == rival.DRANETDriver {
		addDRANETAttributes(pool, states)
	}
	return &resourceslice.DriverResources{Pools: map[string]resourceslice.Pool{d.options.NodeName: {Slices: withShares(pool, shares)}}}
}

// nodeUID returns "" if the API server does not say. The slice controller then asks until it does.
func (d *Driver) nodeUID(ctx context.Context) types.UID {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	node, err := d.options.Client.CoreV1().Nodes().Get(ctx, d.options.NodeName, metav1.GetOptions{})
	if err != nil {
		return ""
	}
	return node.UID
}

func (d *Driver) startController(ctx context.Context, owner types.UID, resources *resourceslice.DriverResources, onError func(context.Context, error, string)) (*resourceslice.Controller, error) {
	// The default back-off reaches 16 minutes during an outage of the API server.
	limiter := workqueue.NewTypedItemExponentialFailureRateLimiter[string](50*time.Millisecond, 15*time.Second)
	controller, err := resourceslice.StartController(ctx, resourceslice.Options{
		DriverName:   d.options.DriverName,
		KubeClient:   d.options.Client,
		Owner:        &resourceslice.Owner{APIVersion: "v1", Kind: "Node", Name: d.options.NodeName, UID: owner},
		Resources:    resources,
		Queue:        gatedQueue{workqueue.NewTypedRateLimitingQueue(limiter), d.kubelet.first, ctx.Done(), &d.published},
		SyncDelay:    new(restoreDelay),
		ErrorHandler: onError,
	})
	if err != nil {
		return nil, fmt.Errorf("publish ResourceSlices: %w", err)
	}
	return controller, nil
}
