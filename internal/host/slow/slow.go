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
}

// Read is one attempt.
type Read[T any] struct {
	Began time.Time
	done  chan struct{}
	value T
}

// Start begins a read of the thing called key, or joins the one that is running.
func (r *Reads[T]) Start(key string, read func() T) *Read[T] {
	r.mu.Lock()
	defer r.mu.Unlock()
	if attempt := r.running[key]; attempt != nil {
		return attempt
	}
	if r.running == nil {
		r.running = map[string]*Read[T]{}
	}
	attempt := &Read[T]{Began: time.Now(), done: make(chan struct{})}
	r.running[key] = attempt
	go func() {
		attempt.value = read()
		r.mu.Lock()
		delete(r.running, key)
		r.mu.Unlock()
		close(attempt.done)
	}()
	return attempt
}

// Done is closed when the read has returned.
func (r *Read[T]) Done() <-chan struct{} { return r.done }

// Within returns the result, or false if there is none by that long after the read began.
func (r *Read[T]) Within(limit time.Duration) (value T, ok bool) {
	select {
	case <-r.done:
	case <-time.After(time.Until(r.Began.Add(limit))):
	}
	select {
	case <-r.done:
		return r.value, true
	default:
		return value, false
	}
}
