// Package wake lets background tasks wait for a change or for a time.
package wake

import (
	"context"
	"sync"
	"time"
)

// Signal wakes every waiter. Take the channel before reading the state that it
// guards, and no change is missed.
type Signal struct {
	mu sync.Mutex
	ch chan struct{}
}

// Wait returns a channel that the next Fire closes.
func (s *Signal) Wait() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	return s.ch
}

// Fire wakes those who wait now.
func (s *Signal) Fire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}

// Sleep returns false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// epoch is where the ticks of all periods coincide.
var epoch = time.Now()

// Tick is Sleep for a loop that runs all the time. It ends on a multiple of period, at least half a period from now, so
// that loops whose periods divide each other wake the process once. Waking costs more than most of them do.
func Tick(ctx context.Context, period time.Duration) bool {
	left := period - (time.Since(epoch)%period+period)%period
	if left < period/2 {
		left += period
	}
	return Sleep(ctx, left)
}
