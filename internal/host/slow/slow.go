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
	attempt = &Read[T]{Began: time.Now(), done: make(chan struct{})}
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
func (r *Read[T]) Within(limit time.Duration) (value T, ok bool) {
	select {
	case <-r.done:
		return r.value, true // without the cost of a timer
	default:
	}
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
