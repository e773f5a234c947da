package metrics

import (
	"sync"

	"github.com/fabricwire/fabricwire/device"
)

// CounterSource reads a device's counters; [device.Host] is one.
type CounterSource interface {
	Counters(d device.Device, want func(name string) bool) []device.Counter
}

// reader runs at most one read of each device at a time. A blocked sysfs read
// cannot be cancelled, so without that each scrape would leave a thread behind.
type reader struct {
	source CounterSource

	mu      sync.Mutex
	running map[string]*reading
}

// reading is one read of a device. counters is set once done is closed.
type reading struct {
	done     chan struct{}
	counters []device.Counter
}

// start begins a read, or joins the one that is running.
func (r *reader) start(d device.Device) *reading {
	r.mu.Lock()
	defer r.mu.Unlock()
	if current := r.running[d.Name]; current != nil {
		return current
	}
	current := &reading{done: make(chan struct{})}
	r.running[d.Name] = current
	go func() {
		current.counters = r.source.Counters(d, func(name string) bool { return counterMetrics[name].desc != nil })
		r.mu.Lock()
		delete(r.running, d.Name)
		r.mu.Unlock()
		close(current.done)
	}()
	return current
}

// wait reports whether the read has ended by the time that expired is closed.
func (r *reading) wait(expired <-chan struct{}) bool {
	select {
	case <-r.done:
	case <-expired:
	}
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}
