// Package slow runs reads that may never return. A blocked sysfs read cannot be
// cancelled, so each further attempt would leave another thread behind.
package slow

import (
	"sync"
	"time"
)

// Reads runs at most one read of each thing at a time. The zero value is ready.
type Reads[T any] struct {
	mu      sync.Mutex
	running map[string]*Read[T]
	// clock is shared, so that a wait for one read counts for those beside it.
	clock clock
}

// Read is one attempt.
type Read[T any] struct {
	began time.Time
	clock *clock
	// beganOnClock is what the clock showed then.
	beganOnClock time.Duration
	done         chan struct{}
	value        T
}

// Start begins a read of the thing called key, or joins the one that is running.
func (r *Reads[T]) Start(key string, read func() T) *Read[T] {
	attempt, isNew := r.join(key)
	if isNew {
		go r.finish(key, attempt, read)
	}
	return attempt
}

// Do is Start on the caller's goroutine, which is cheaper. It does nothing if a read of the thing is running.
func (r *Reads[T]) Do(key string, read func() T) {
	if attempt, isNew := r.join(key); isNew {
		r.finish(key, attempt, read)
	}
}

func (r *Reads[T]) join(key string) (attempt *Read[T], isNew bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if attempt := r.running[key]; attempt != nil {
		return attempt, false
	}
	if r.running == nil {
		r.running = map[string]*Read[T]{}
	}
	attempt = &Read[T]{began: time.Now(), clock: &r.clock, beganOnClock: r.clock.look(), done: make(chan struct{})}
	r.running[key] = attempt
	return attempt, true
}

func (r *Reads[T]) finish(key string, attempt *Read[T], read func() T) {
	attempt.value = read()
	r.mu.Lock()
	delete(r.running, key)
	r.mu.Unlock()
	close(attempt.done)
}

// Done is closed when the read has returned.
func (r *Read[T]) Done() <-chan struct{} { return r.done }

// Within returns the result, or false if there is none by that long after the read began.
// That may be the fault of a starved process, so a verdict on the thing needs [Read.Await].
func (r *Read[T]) Within(limit time.Duration) (value T, ok bool) {
	if !r.returned() { // which saves a timer
		r.wait(time.Until(r.began.Add(limit)))
	}
	return r.result()
}

// Await returns the result, or false once the read is [Read.Overdue].
func (r *Read[T]) Await(limit time.Duration) (value T, ok bool) {
	for !r.returned() && !r.Overdue(limit) {
		r.wait(lookInterval)
	}
	return r.result()
}

// Overdue reports whether the process has been able to run for that long, in calls of Await, since the read began.
func (r *Read[T]) Overdue(limit time.Duration) bool { return r.clock.look()-r.beganOnClock >= limit }

func (r *Read[T]) wait(limit time.Duration) {
	select {
	case <-r.done:
	case <-time.After(limit):
	}
}

func (r *Read[T]) returned() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

func (r *Read[T]) result() (value T, ok bool) {
	if r.returned() {
		return r.value, true
	}
	return value, false
}
