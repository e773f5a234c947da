package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/wake"
	"github.com/fabricwire/fabricwire/internal/node/rival"
)

var errRetiring = errors.New("this node now offers its devices through the device plugin API, and takes no new claims; delete the pod so that it is scheduled again")

// serve starts the kubelet's side, unless another process has the driver's name:
// the kubelet calls only the newest registrant, and each would delete the other's slices.
func (d *Driver) serve() error {
	if d.options.Retire {
		d.agent.Go(d.retire)
		return nil
	}
	if d.nameIsFree() {
		if err := d.register(); err != nil {
			return err
		}
	}
	d.agent.Go(d.keepName)
	return nil
}

func (d *Driver) nameIsFree() bool {
	c := d.agent.Rivals.Conflicts().Under(d.options.DriverName)
	return len(c.Rivals)+len(c.Holders) == 0 && (c.Unknown == "" || d.options.DriverName != rival.DRANETDriver)
}

func (d *Driver) register() error {
	d.kubelet.begin()
	if err := d.serveKubelet(); err != nil {
		return err
	}
	d.serving.Store(true)
	if !d.options.Retire {
		d.agent.Go(d.publish)
		d.agent.Go(d.awaitKubelet)
	}
	return nil
}

// keepName registers once the name is free, and stops the driver if the name is
// taken again. Its next run waits.
func (d *Driver) keepName(ctx context.Context) error {
	for {
		changed := d.agent.Inventory.Changed.Wait()
		if rivals := d.agent.Rivals.Conflicts().Under(d.options.DriverName).Rivals; d.serving.Load() && len(rivals) > 0 {
			return fmt.Errorf("%s, under the same driver name; restarting to wait until it is gone", rivals[0])
		}
		if !d.serving.Load() && d.nameIsFree() {
			if err := d.register(); err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		}
	}
}

func (d *Driver) prepared(namespace, claim string) bool {
	return slices.ContainsFunc(d.grants(), func(g *grant.Grant) bool { return g.Namespace == namespace && g.Name == claim })
}

// checkRivals refuses a claim that was allocated before a conflict was published,
// or that tolerates the taint.
func (d *Driver) checkRivals(g *grant.Grant) error {
	if d.options.Retire {
		return errRetiring
	}
	host := d.agent.Inventory.Current().Host
	var devices []device.Device
	for _, h := range g.Holdings {
		if dev, found := host.Find(h.Device); found && !h.Admin {
			devices = append(devices, dev)
		}
	}
	return d.agent.Rivals.Admit(devices...)
}

// retire takes over from the node's last DRA driver, and stops with its last
// claim. The kubelet lets no pod finish whose claims it cannot unprepare.
func (d *Driver) retire(ctx context.Context) error {
	logger := klog.FromContext(ctx)
	for withdrawn, ok := false, true; ok; ok = wake.Sleep(ctx, time.Second) {
		rivals, err := d.agent.Rivals.Self.Find(d.agent.Rivals.Node)
		if len(rival.Conflicts{Rivals: rivals}.Under(d.options.DriverName).Rivals) > 0 || err != nil && !d.serving.Load() {
			if d.serving.Load() {
				break // the node has gone back to DRA
			}
			continue
		}
		if !withdrawn {
			if err := d.deleteSlices(ctx); err != nil {
				logger.Error(err, "Cannot delete this node's ResourceSlices; will retry")
			} else {
				withdrawn = true
			}
		}
		held := true
		_ = d.store.With(func(ledger *grant.Ledger) error {
			held = len(ledger.All())+len(ledger.Damaged()) > 0
			return nil
		})
		if !held && withdrawn {
			logger.Info("No pod holds a claim from the DRA driver any more")
			break
		}
		if held && !d.serving.Load() {
			if err := d.register(); err != nil {
				return err
			}
		}
	}
	d.agent.Stop(nil)
	return nil
}

// deleteSlices does what the kubelet does only for a driver that stays away.
func (d *Driver) deleteSlices(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	client := d.options.Client.ResourceV1().ResourceSlices()
	list, err := client.List(ctx, metav1.ListOptions{FieldSelector: fields.Set{
		resourceapi.ResourceSliceSelectorNodeName: d.options.NodeName,
		resourceapi.ResourceSliceSelectorDriver:   d.options.DriverName,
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
