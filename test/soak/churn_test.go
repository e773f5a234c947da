package soak_test

import (
	"context"
	"sync"
	"sync/atomic"
)

const (
	workers = 10
	// residents stay from the start of the churn to its end, so that every fault finds a holder to hit.
	residents = 2
	// largestJob fits beside the residents.
	largestJob = 16
)

// churn makes pods come and go.
type churn struct {
	*node
	seed uint64
	// jobs have been begun, and lifecycles are the pods that have started and gone again.
	jobs, lifecycles, restarts, warnings atomic.Int64
	// free has a token for each device. Jobs take theirs in turn, or small ones would starve the large.
	free chan struct{}
	turn sync.Mutex
	// nudges makes a resident restart a container.
	nudges chan struct{}
	// victims offers running jobs. Whoever takes one deletes its pods, and then closes its channel.
	victims chan victim
}

type victim struct {
	*job
	deleted chan struct{}
}

func newChurn(n *node, seed uint64) *churn {
	c := &churn{node: n, seed: seed, free: make(chan struct{}, len(n.hardware.nics)), nudges: make(chan struct{}), victims: make(chan victim)}
	c.release(cap(c.free))
	return c
}

// start returns once the residents run. stop returns once every pod has finished its life.
func (c *churn) start() (stop func()) {
	var settled sync.WaitGroup
	settled.Add(residents)
	stop = background(c.t, func(ctx context.Context) {
		var all sync.WaitGroup
		for range residents {
			j := c.nextJob(3)
			all.Go(func() { c.reside(ctx, j, sync.OnceFunc(settled.Done)) })
		}
		for range workers {
			all.Go(func() {
				for ctx.Err() == nil {
					c.visit(c.nextJob(largestJob))
				}
			})
		}
		all.Wait()
	})
	settled.Wait()
	return stop
}

func (c *churn) nextJob(maxDevices int) *job {
	j := newJob(c.namespace, c.seed, int(c.jobs.Add(1)), maxDevices)
	c.turn.Lock()
	defer c.turn.Unlock()
	for range j.devices() {
		<-c.free
	}
	return j
}

func (c *churn) release(devices int) {
	for range devices {
		c.free <- struct{}{}
	}
}

func (c *churn) nudge() {
	select {
	case c.nudges <- struct{}{}:
	default:
	}
}
