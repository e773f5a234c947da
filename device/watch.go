package device

import (
	"context"
	"reflect"
	"slices"
	"time"
)

const (
	// rescanInterval catches what raises no event on a host that has a broken card, or none.
	rescanInterval = 30 * time.Second
	// soundRescanInterval replaces it where all cards can be read, since a scan is most of an idle node's CPU time.
	// Their links are polled, so it is left with such things as a new partition key.
	soundRescanInterval = 2 * time.Minute
	// efaRescanInterval replaces it where there are only sound EFAs, which have nothing of that kind.
	efaRescanInterval = 10 * time.Minute
	// eventDelay lets one scan cover the burst of events from one device.
	eventDelay = 20 * time.Millisecond
	// quietPeriod must pass after the last new device before the set counts as whole.
	quietPeriod = 300 * time.Millisecond
	// settleLimit is how long after the last new device a half-probed one is waited for.
	settleLimit = 5 * time.Second
)

// Watch calls changed with the current snapshot and then with each different
// one, until ctx ends. It returns early only if a scan fails. Run one Watch per
// Host.
func (h *Host) Watch(ctx context.Context, changed func(Snapshot)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	h.subscribe(ctx)

	var last *Snapshot
	settle := settler{waitUntil: time.Now().Add(settleLimit)}
	for {
		s, err := h.Scan()
		if err != nil {
			return err
		}
		s.Settling = settle.observe(s, time.Now())
		if last == nil || !reflect.DeepEqual(*last, s) {
			last = &s
			changed(s)
		}
		stopPolling := h.pollLinks(ctx, s.Devices)
		select {
		case <-ctx.Done():
			stopPolling()
			return nil
		case <-time.After(nextScan(s)):
		case <-h.stale:
			time.Sleep(eventDelay)
			select {
			case <-h.stale:
			default:
			}
		}
		stopPolling()
	}
}

// nextScan returns how long s stands if no event comes.
func nextScan(s Snapshot) time.Duration {
	switch {
	case s.Settling:
		return quietPeriod
	case len(s.Devices) == 0, slices.ContainsFunc(s.Skipped, Skipped.Faulty):
		return rescanInterval
	case slices.ContainsFunc(s.Devices, func(d Device) bool { return d.Type != EFA || !d.Up() }):
		return soundRescanInterval
	}
	return efaRescanInterval
}

func (h *Host) askForScan() {
	select {
	case h.stale <- struct{}{}:
	default:
	}
}

// settler decides whether devices are still appearing.
type settler struct {
	known                 map[string]bool
	quietUntil, waitUntil time.Time
}

func (t *settler) observe(s Snapshot, now time.Time) bool {
	if t.known != nil && slices.ContainsFunc(s.Devices, func(d Device) bool { return !t.known[d.Name] }) {
		t.quietUntil, t.waitUntil = now.Add(quietPeriod), now.Add(settleLimit)
	}
	t.known = s.names()
	return now.Before(t.quietUntil) || now.Before(t.waitUntil) && slices.ContainsFunc(s.Skipped, Skipped.Faulty)
}
