package slow

import (
	"sync"
	"time"
)

const (
	// longestGap is the most that a clock advances between two looks at it.
	longestGap = 100 * time.Millisecond
	// lookInterval leaves room for a timer that is a little late.
	lookInterval = longestGap / 2
)

// clock shows the time in which the process could run. It keeps up with the wall only while it is looked at
// every lookInterval, which a process that is paused, throttled or crowded out fails to do.
type clock struct {
	mu     sync.Mutex
	looked time.Time
	ran    time.Duration
}

func (c *clock) look() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	c.ran += min(now.Sub(c.looked), longestGap)
	c.looked = now
	return c.ran
}
