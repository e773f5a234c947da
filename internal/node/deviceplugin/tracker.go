package deviceplugin

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/wake"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/node/delivery"
	"github.com/fabricwire/fabricwire/internal/node/kubelet"
)

const (
	// heldInterval is how often the kubelet is asked while limits hold cards, and idleInterval how often otherwise.
	heldInterval, idleInterval = 2 * time.Second, time.Minute
	// grace covers the time from an allocation until the kubelet has recorded it.
	grace = 10 * time.Second
)

// tracker keeps the ledger's limits equal to the kubelet's, which never tells a device plugin that a pod has ended.
//
// The kubelet's list of pods leaves out init containers, and is empty after a restart. Its
// checkpoint has neither gap, but keeps the pods that have ended until it is next written.
// A request for the list makes the kubelet forget those, and any list of devices makes it write.
type tracker struct {
	env *node.Env
	// resend has the lists of devices sent again.
	resend wake.Signal
	// recordedPods has the UIDs of the pods with devices at the last look. It is nil if that failed.
	recordedPods atomic.Pointer[map[string]bool]
	// owners has the UID of the pod that had each hold, by its key, at the last look that succeeded.
	owners atomic.Pointer[map[string]string]

	// lastDoubt and warned, which has pods' UIDs, belong to run.
	lastDoubt []string
	warned    map[string]bool
}

// sighting is what one look shows to be in use, by [grant.Hold.Key].
type sighting struct {
	at time.Time
	// listed names the pods. recorded has each hold's resource from the checkpoint, and is nil if that could not be read.
	listed   grant.Limits
	recorded map[string]string
	// behind has the checkpoint's holds by resource and id.
	behind map[[2]string][]grant.Hold
	// running are the cards of containers that the checkpoint lacks and that have not stopped, as after a forced deletion.
	running map[string]bool
	// blind is true before the runtime has been asked, when nothing may be freed.
	blind bool
}

// restore books what the checkpoint has, since an earlier boot or release has left no ledger.
func (t *tracker) restore(ctx context.Context) {
	s := sighting{at: time.Now(), blind: true}
	err := t.readCheckpoint(&s)
	if err = errors.Join(err, t.book(ctx, s)); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot tell which cards limits hold; will retry")
	}
}

func (t *tracker) run(ctx context.Context) {
	logged := ""
	for {
		state, changed := t.env.State(), t.env.Ledger.Changed()
		s, err := t.look(ctx)
		err = errors.Join(err, t.book(ctx, s))
		t.warnOfShortfall(s)
		limits, readErr := grant.Read(ctx, t.env.Ledger, (*grant.Ledger).Limits)
		// A predecessor that is older than the ledger allocates without it.
		busy := len(limits) > 0 || readErr != nil || state.Predecessor.Limits()
		if err != nil && busy && ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			klog.FromContext(ctx).Error(err, "Cannot tell which cards limits hold, so none is freed; will retry")
		}
		if busy && !wake.Sleep(ctx, heldInterval) || !busy && !t.awaitLimit(ctx, changed) {
			return
		}
	}
}

// awaitLimit returns when the ledger has a limit or has lost them, or after idleInterval. It reports whether ctx has lasted.
func (t *tracker) awaitLimit(ctx context.Context, changed <-chan struct{}) bool {
	for idle := time.After(idleInterval); ; {
		select {
		case <-ctx.Done():
			return false
		case <-idle:
			return true
		case <-changed:
		}
		// Every claim changes the ledger too, and the kubelet needs a moment to record a limit.
		wake.Sleep(ctx, heldInterval/4)
		changed = t.env.Ledger.Changed()
		use, err := grant.Read(ctx, t.env.Ledger, func(l *grant.Ledger) grant.Use { return l.Use(time.Now()) })
		if err != nil || use.Unknown || len(use.Limits) > 0 {
			return ctx.Err() == nil
		}
	}
}

func (t *tracker) look(ctx context.Context) (sighting, error) {
	s := sighting{at: time.Now(), listed: grant.Limits{}, running: map[string]bool{}}
	// Without the list, the checkpoint still has every holder.
	account, _ := kubelet.Ask(ctx, t.env.Files, t.env.KubeletDir)
	err := t.readCheckpoint(&s)
	var doubt []string
	for _, pod := range account.Pods {
		doubt = append(doubt, pod.GetNamespace()+"/"+pod.GetName())
		for _, container := range pod.GetContainers() {
			for _, devices := range container.GetDevices() {
				for _, hold := range t.listedHolds(s, devices.GetResourceName(), devices.GetDeviceIds()) {
					s.listed[hold.Key()] = grant.Limit{Resource: hold.Resource, Namespace: pod.GetNamespace(), Pod: pod.GetName()}
				}
			}
		}
	}
	containers, _ := t.env.Runtime.Running()
	recorded := t.recordedPods.Load()
	for _, c := range containers {
		// A container shows only its cards, and would keep every ended share of them.
		if recorded != nil && (*recorded)[c.PodUID] {
			continue
		}
		for _, h := range limitsOf(c) {
			s.running[h.Device] = true
		}
	}

	// An id that is recorded but not listed is an init container's, or an ended pod's. Asking once for each set of pods tells which.
	unlisted := slices.DeleteFunc(slices.Collect(maps.Keys(s.recorded)), func(id string) bool { return s.listed[id].Pod != "" })
	doubt = slices.Sorted(slices.Values(append(doubt, unlisted...)))
	if len(unlisted) > 0 && !slices.Equal(doubt, t.lastDoubt) {
		t.resend.Fire()
	}
	t.lastDoubt = doubt
	return s, err
}

// listedHolds goes by the checkpoint where it can, since only that tells a unit's cards.
func (t *tracker) listedHolds(s sighting, resource string, ids []string) (all []grant.Hold) {
	if _, ours := t.env.Plan.Serving(resource); !ours {
		return nil
	}
	for _, id := range ids {
		if holds := s.behind[[2]string{resource, id}]; holds != nil {
			all = append(all, holds...)
		} else if hold := grant.HoldOf(resource, id); api.IsDeviceName(hold.Card, t.env.State().Host) {
			all = append(all, hold)
		}
	}
	return all
}

func (t *tracker) readCheckpoint(s *sighting) error {
	allocations, err := kubelet.ReadAllocations(t.env.DevicePluginDir)
	if err != nil {
		t.recordedPods.Store(nil)
		return err
	}
	pods, owners := map[string]bool{}, map[string]string{}
	s.recorded, s.behind = map[string]string{}, map[[2]string][]grant.Hold{}
	for _, a := range allocations {
		holds, _ := holdsOf(t.env, a)
		for _, hold := range holds {
			id := [2]string{hold.Resource, hold.ID}
			pods[a.PodUID], s.recorded[hold.Key()], owners[hold.Key()] = true, hold.Resource, a.PodUID
			s.behind[id] = append(s.behind[id], hold)
		}
	}
	t.recordedPods.Store(&pods)
	t.owners.Store(&owners)
	return nil
}

// warnOfShortfall tells each pod once. The kubelet names no pod when it allocates, so this is the first chance.
func (t *tracker) warnOfShortfall(s sighting) {
	state, owners, warned := t.env.State(), t.owners.Load(), map[string]bool{}
	if owners == nil {
		return
	}
	for key, pod := range s.listed {
		d, found := state.Host.Find(s.listed.Hold(key).Card)
		uid := (*owners)[key]
		if !found || uid == "" {
			continue
		}
		if !t.warned[uid] && !warned[uid] {
			need := delivery.NeedOf(state.Host, d, state.LimitTerms(d.Name))
			t.env.WarnOfShortfall(pod.Namespace, []grant.Pod{{Name: pod.Pod, UID: uid}}, []delivery.Need{need})
		}
		warned[uid] = true
	}
	t.warned = warned
}

func (t *tracker) book(ctx context.Context, s sighting) error {
	return t.env.Ledger.With(ctx, func(ledger *grant.Ledger) error {
		if s.recorded == nil && ledger.Use(s.at).Unknown {
			return nil // what is lost must not pass for nothing
		}
		return ledger.SetLimits(reconcile(ledger.Limits(), s))
	})
}

// reconcile adds to the limits what s shows, and drops what it does not.
func reconcile(limits grant.Limits, s sighting) grant.Limits {
	keep := func(key string) grant.Limit {
		limit, known := limits[key]
		if !known {
			limit.Booked = s.at
		}
		return limit
	}
	for key, resource := range s.recorded {
		limit := keep(key)
		limit.Resource = resource
		limits[key] = limit
	}
	for key, pod := range s.listed {
		pod.Booked = keep(key).Booked
		limits[key] = pod
	}
	cards := map[string]bool{}
	for key, limit := range limits {
		card := limits.Hold(key).Card
		cards[card] = true
		shown := s.recorded[key] != "" || s.listed[key].Pod != "" || s.running[card]
		if !shown && !s.blind && s.recorded != nil && s.at.Sub(limit.Booked) > grace {
			delete(limits, key)
		}
	}
	for card := range s.running {
		if !cards[card] {
			limits[card] = keep(card)
		}
	}
	return limits
}
