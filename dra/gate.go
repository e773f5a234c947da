package dra

import (
	"context"
	"sync/atomic"

	"k8s.io/client-go/util/workqueue"
)

// gatedQueue holds the slice controller's work back until open is closed. Pods
// must not be sent to a node whose kubelet cannot reach the plugin, yet the
// controller's slow start can overlap the registration.
type gatedQueue struct {
	workqueue.TypedRateLimitingInterface[string]
	open   <-chan struct{}
	quit   context.Context
	end    func()
	synced *atomic.Bool
}

func newGatedQueue(queue workqueue.TypedRateLimitingInterface[string], open <-chan struct{}, synced *atomic.Bool) gatedQueue {
	quit, end := context.WithCancel(context.Background())
	return gatedQueue{queue, open, quit, end, synced}
}

// ShutDown also ends a wait at the gate, so that a controller can be stopped before the kubelet has come.
func (q gatedQueue) ShutDown() {
	q.end()
	q.TypedRateLimitingInterface.ShutDown()
}

// Forget is how the controller marks a sync that succeeded.
func (q gatedQueue) Forget(pool string) {
	q.synced.Store(true)
	q.TypedRateLimitingInterface.Forget(pool)
}

func (q gatedQueue) Get() (pool string, shutdown bool) {
	select {
	case <-q.open:
		return q.TypedRateLimitingInterface.Get()
	case <-q.quit.Done():
		return "", true
	}
}
