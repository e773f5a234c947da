package dra

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestShutdownWaitsForACallInFlightButNotForEver(t *testing.T) {
	for call, want := range map[time.Duration]time.Duration{3 * time.Second: 3 * time.Second, time.Hour: 10 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			r, start := newRegistration(layout{}), time.Now()
			go r.intercept(t.Context(), nil, nil, func(context.Context, any) (any, error) { //nolint:errcheck // It has no answer.
				time.Sleep(call)
				return nil, nil
			})
			synctest.Wait()
			r.drain()
			if waited := time.Since(start); waited.Truncate(time.Second) != want {
				t.Errorf("waited %s for a call of %s", waited, call)
			}
			time.Sleep(call)
		})
	}
}
