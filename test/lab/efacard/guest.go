package efacard

import (
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Guest is the cards of one virtual machine, with their way to its memory and its interrupt controller.
type Guest struct {
	// Cards are in the order of their PCI addresses.
	Cards []*Card

	fabric *Fabric
	ram    memory
	paused bool
	// interrupts wait for delivery, and raised tells of them.
	interrupts []interrupt
	raised     chan struct{}

	closed  chan struct{}
	workers sync.WaitGroup
	// files are those that QEMU inherits. The workers that serve its links end when they are closed here too.
	files []*os.File
}

// interrupt is an MSI-X message.
type interrupt struct {
	address uint64
	data    uint32
}

func (f *Fabric) addGuest(ram memory, cards int) *Guest {
	f.mu.Lock()
	defer f.mu.Unlock()
	g := &Guest{fabric: f, ram: ram, raised: make(chan struct{}, 1), closed: make(chan struct{})}
	for slot := range cards {
		f.made++
		c := &Card{fabric: f, guest: g, slot: slot, keepAlives: time.NewTicker(time.Second)}
		c.gid = gid{0xfe, 0x80, 11: 0xff, 12: 0xfe, 13: 0xef, 14: byte(f.made >> 8), 15: byte(f.made)}
		c.pci = newFunction(c)
		c.reset()
		g.Cards, f.cards = append(g.Cards, c), append(f.cards, c)
		g.workers.Go(c.sendKeepAlives)
	}
	return g
}

// SetPaused tells the cards that the guest is paused, so that they send it no keep-alives to catch up on.
func (g *Guest) SetPaused(paused bool) {
	g.fabric.change(func() { g.paused = paused })
}

// Close takes the cards off the fabric. Call it once, when QEMU has ended or has failed to start.
func (g *Guest) Close() {
	close(g.closed)
	for _, file := range g.files {
		_ = file.Close()
	}
	g.workers.Wait()
	g.fabric.change(func() {
		g.fabric.cards = slices.DeleteFunc(g.fabric.cards, func(c *Card) bool { return c.guest == g })
		for _, c := range g.Cards {
			c.reset()
		}
	})
	_ = unix.Munmap(g.ram)
}

// raise never waits for QEMU, which may be waiting for the card.
func (g *Guest) raise(message interrupt) {
	if !slices.Contains(g.interrupts, message) {
		g.interrupts = append(g.interrupts, message)
	}
	select {
	case g.raised <- struct{}{}:
	default:
	}
}

// awaitInterrupts returns the next ones, or false once the guest is closed.
func (g *Guest) awaitInterrupts() ([]interrupt, bool) {
	select {
	case <-g.closed:
		return nil, false
	case <-g.raised:
	}
	g.fabric.mu.Lock()
	defer g.fabric.mu.Unlock()
	taken := g.interrupts
	g.interrupts = nil
	return taken, true
}
