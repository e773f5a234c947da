package soak_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"
)

const (
	// patience covers an outage of the API server and its clients' back-off, on a busy machine.
	patience     = 5 * time.Minute
	pollInterval = 150 * time.Millisecond
)

// eventually returns nil once check does, and otherwise its last error. Unlike the lab's waits it does not
// end the test, so it suits any goroutine, and a run goes on after a violation.
func eventually(ctx context.Context, check func() error) error {
	for start := time.Now(); ; {
		err := check()
		if err == nil {
			return nil
		}
		if time.Since(start) > patience || !sleep(ctx, pollInterval) {
			return fmt.Errorf("after %s: %w", time.Since(start).Round(time.Second), err)
		}
	}
}

// sleep reports whether ctx has lasted.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// background runs a task until stop is called or t ends. stop waits for it.
func background(t *testing.T, task func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { task(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}
