// Package efacard emulates EFA cards for QEMU, well enough for the unmodified efa driver, libefa and libfabric.
//
// It shows how that software behaves, and says nothing of AWS's firmware: the limits, the timing and what happens
// to a lost packet are this package's choices. A Fabric joins the cards of any number of guests.
package efacard

import (
	"slices"
	"sync"
	"time"
)

// Fabric carries packets between cards. The zero value is ready to use.
type Fabric struct {
	// mu guards every card and guest of the fabric, since one work request touches both of its ends.
	mu    sync.Mutex
	cards []*Card
	// made counts the cards ever added, so that no GID is used twice.
	made int
	// timer carries on with the work that a slow card holds back.
	timer *time.Timer
}

// gid is a card's address on the fabric.
type gid [16]byte

// find returns nil if no card has that address.
func (f *Fabric) find(address gid) *Card {
	if i := slices.IndexFunc(f.cards, func(c *Card) bool { return c.gid == address }); i >= 0 {
		return f.cards[i]
	}
	return nil
}

// change runs edit under the lock, and then whatever work the edit has made possible.
func (f *Fabric) change(edit func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit()
	f.progress()
}

// progress carries out all the posted work that can be.
func (f *Fabric) progress() {
	var next time.Time
	now := time.Now()
	for _, c := range f.cards {
		for _, qp := range c.qps {
			if qp == nil {
				continue
			}
			if due := qp.progress(now); !due.IsZero() && (next.IsZero() || due.Before(next)) {
				next = due
			}
		}
	}
	if f.timer != nil {
		f.timer.Stop()
	}
	if !next.IsZero() {
		f.timer = time.AfterFunc(next.Sub(now), func() { f.change(func() {}) })
	}
}
