package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/dynamic-resource-allocation/resourceslice"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/internal/host/wake"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/node"
)

// restoreDelay is how long a slice that somebody deleted stays away. The
// library's default is 30 s, in which no pod can be scheduled to the node.
const restoreDelay = 5 * time.Second

// publisher keeps the node's slices equal to the State.
type publisher struct {
	env       *node.Env
	kubelet   *registration
	published atomic.Bool

	// noTaints and noShares are set, and lacking fires, when the cluster turns out to drop those fields.
	noTaints, noShares atomic.Bool
	lacking            wake.Signal

	// The rest belongs to run.
	controller *resourceslice.Controller
	owner      types.UID
	// triedTaints is true once the API server has said whether it keeps taints.
	triedTaints bool
}

func (p *publisher) run(ctx context.Context) error {
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithName("slices"))
	defer p.stop()
	withdrawn := false
	// This channel is replaced only once it has been acted on, so that no registration is missed.
	registered := p.kubelet.renewed.Wait()
	for {
		state, lacking := p.env.State(), p.lacking.Wait()
		var err error
		switch {
		case p.publishes(state):
			withdrawn = false
			err = p.publish(ctx, state.Devices)
		case state.Mode == api.DevicePlugin && state.Settled && !withdrawn:
			p.stop()
			// A predecessor would publish them again.
			if !state.Predecessor.Claims() {
				err = p.deleteSlices(ctx)
				withdrawn = err == nil
			}
		}
		var retry <-chan time.Time
		if err != nil && ctx.Err() == nil {
			p.handleError(ctx, err, "Cannot update this node's ResourceSlices; will retry")
			retry = time.After(restoreDelay)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-state.Replaced():
		case <-lacking:
		case <-retry:
		case <-registered:
			// A kubelet that restarts deletes the slices, and then registers the plugin again.
			registered = p.kubelet.renewed.Wait()
			// A controller keeps its first owner. After the Node is made again, the garbage collector would delete each slice.
			if p.controller != nil && p.owner != p.nodeUID(ctx) {
				p.stop()
			}
		}
	}
}

// publishes is also true for a node that is labelled for limits while claims still hold its cards. Those
// are not in allocatable, so only a slice shows that they are healthy. Without labels the chart grants no right to write one.
func (p *publisher) publishes(state *node.State) bool {
	claimed := slices.ContainsFunc(state.Devices, func(d node.Device) bool { return d.Claimed })
	return state.Settled && (state.Mode.Claims() || state.Mode == api.DevicePlugin && p.env.ModeByLabel && claimed)
}

func (p *publisher) stop() {
	p.controller.Stop()
	p.controller = nil
	p.published.Store(false)
}

// publish leaves withheld devices out, which is safe on any cluster, for as long as it cannot learn whether taints work.
func (p *publisher) publish(ctx context.Context, devices []node.Device) error {
	var tryErr error
	if !p.triedTaints && slices.ContainsFunc(devices, func(d node.Device) bool { return len(taintsOf(d)) > 0 }) {
		tryErr = p.tryTaints(ctx)
	}
	form := sliceForm{
		taints: p.triedTaints && !p.noTaints.Load(), shares: !p.noShares.Load(),
		dranetAttributes: p.env.DRANETAttributes || p.env.DriverName == api.DRANETDriver,
	}
	resources := &resourceslice.DriverResources{Pools: map[string]resourceslice.Pool{p.env.NodeName: {Slices: buildSlices(devices, form)}}}
	if p.controller != nil {
		p.controller.Update(resources)
		return tryErr
	}
	return errors.Join(tryErr, p.start(ctx, resources))
}

// tryTaints asks with a dry run. A cluster without taints would store a real slice
// without them, and the scheduler would hand the withheld devices out at once.
func (p *publisher) tryTaints(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	trial := &resourceapi.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "trial-"},
		Spec: resourceapi.ResourceSliceSpec{
			Driver: p.env.DriverName, NodeName: &p.env.NodeName, Pool: resourceapi.ResourcePool{Name: p.env.NodeName, ResourceSliceCount: 1},
			Devices: []resourceapi.Device{{Name: "trial", Taints: []resourceapi.DeviceTaint{{Key: api.UnhealthyTaint, Effect: resourceapi.DeviceTaintEffectNoSchedule}}}},
		},
	}
	stored, err := p.env.Client.ResourceV1().ResourceSlices().Create(ctx, trial, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		return fmt.Errorf("find out whether the cluster has device taints: %w", err)
	}
	p.triedTaints = true
	if len(stored.Spec.Devices[0].Taints) == 0 {
		p.dropTaints(ctx)
	}
	return nil
}

func (p *publisher) dropTaints(ctx context.Context) {
	if !p.noTaints.Swap(true) {
		klog.FromContext(ctx).Info("This cluster has no device taints, so withheld devices are left out")
	}
}

// handleError also takes the slice controller's errors.
func (p *publisher) handleError(ctx context.Context, err error, msg string) {
	var disabled []string
	if dropped, ok := errors.AsType[*resourceslice.DroppedFieldsError](err); ok {
		disabled = dropped.DisabledFeatures()
	}
	taints, shares := slices.Contains(disabled, "DRADeviceTaints"), slices.Contains(disabled, "DRAConsumableCapacity")
	if taints {
		p.dropTaints(ctx)
	}
	if shares && !p.noShares.Swap(true) {
		p.env.Events.WarnNode("SharingUnavailable", sharingUnavailable)
	}
	if taints || shares {
		p.lacking.Fire()
	} else if ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, msg)
		p.env.Events.WarnNode("PublishFailed", fmt.Sprintf("cannot publish this node's devices: %v", err))
	}
}

// nodeUID returns "" if the API server does not say. The slice controller then asks until it does.
func (p *publisher) nodeUID(ctx context.Context) types.UID {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	object, err := p.env.Client.CoreV1().Nodes().Get(ctx, p.env.NodeName, metav1.GetOptions{})
	if err != nil {
		return ""
	}
	return object.UID
}

func (p *publisher) start(ctx context.Context, resources *resourceslice.DriverResources) (err error) {
	// The default back-off reaches 16 minutes during an outage of the API server.
	limiter := workqueue.NewTypedItemExponentialFailureRateLimiter[string](50*time.Millisecond, 15*time.Second)
	p.owner = p.nodeUID(ctx)
	p.controller, err = resourceslice.StartController(ctx, resourceslice.Options{
		DriverName:   p.env.DriverName,
		KubeClient:   p.env.Client,
		Owner:        &resourceslice.Owner{APIVersion: "v1", Kind: "Node", Name: p.env.NodeName, UID: p.owner},
		Resources:    resources,
		Queue:        newGatedQueue(workqueue.NewTypedRateLimitingQueue(limiter), p.kubelet.first, &p.published),
		SyncDelay:    new(restoreDelay),
		ErrorHandler: p.handleError,
	})
	return err
}

// deleteSlices does what the kubelet does only for a driver that stays away.
func (p *publisher) deleteSlices(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	client := p.env.Client.ResourceV1().ResourceSlices()
	list, err := client.List(ctx, metav1.ListOptions{FieldSelector: fields.Set{
		resourceapi.ResourceSliceSelectorNodeName: p.env.NodeName,
		resourceapi.ResourceSliceSelectorDriver:   p.env.DriverName,
	}.String()})
	if err != nil {
		return err
	}
	for _, slice := range list.Items {
		if err := client.Delete(ctx, slice.Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}
