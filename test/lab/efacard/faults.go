package efacard

import "time"

// Loss is what happens to the packets that a card sends or is sent. Datagrams vanish under either fault.
type Loss int

const (
	// NoLoss delivers every packet.
	NoLoss Loss = iota
	// Silently is a wrong security group: a reliable send neither completes nor fails until the loss ends.
	Silently
	// WithErrors fails each reliable send at once, with the status for an unreachable peer.
	WithErrors
)

// faults are those that a test has chosen. A reset of the card leaves them.
type faults struct {
	loss  Loss
	delay time.Duration
	// busyUntil is when a slow card will have dealt with the packets so far.
	busyUntil time.Time
	noRDMA    bool
	corrupts  bool
}

// Drop sets what happens to the card's packets, in both directions.
func (c *Card) Drop(loss Loss) {
	c.fabric.change(func() { c.loss = loss })
}

// Corrupt sets whether the card changes the last byte of each message of over 1 KiB that it sends or receives.
// That spares the libraries' own headers and handshakes, so only a program that checks its data can tell.
func (c *Card) Corrupt(corrupts bool) {
	c.fabric.change(func() { c.corrupts = corrupts })
}

// Slow makes the card take that long over each packet that it sends or receives, one packet at a time. Zero ends it.
func (c *Card) Slow(perPacket time.Duration) {
	c.fabric.change(func() { c.delay, c.busyUntil = perPacket, time.Time{} })
}

// Hang stops the firmware until Resume, or until the driver resets the card, as it does when it is bound or unbound.
// The card sends no keep-alive, answers no command and loses its packets silently. The driver gives up on a command
// after 30 s, and then refuses all others until it is bound again.
func (c *Card) Hang() {
	c.fabric.change(func() { c.hung = true })
}

// Resume ends a Hang, and answers the commands that have waited.
func (c *Card) Resume() {
	c.fabric.change(func() {
		c.hung = false
		c.answerCommands()
	})
}

// OfferRDMA sets whether the card says that it has RDMA read and write, which the first EFAs lack.
// The driver asks only when it is bound.
func (c *Card) OfferRDMA(offer bool) {
	c.fabric.change(func() { c.noRDMA = !offer })
}

// KeepAliveEvery changes the period of the card's keep-alive events, which is 1 s at first. Zero stops them,
// on a card that otherwise works.
func (c *Card) KeepAliveEvery(period time.Duration) {
	if period == 0 {
		c.keepAlives.Stop()
	} else {
		c.keepAlives.Reset(period)
	}
}

// lossTo returns what happens to a packet from c to peer, which is nil if no card has the packet's address.
func (c *Card) lossTo(peer *Card) Loss {
	switch {
	case c.hung || c.loss == Silently:
		return Silently
	case c.loss == WithErrors || peer == nil:
		return WithErrors
	case peer.hung:
		return Silently
	}
	return peer.loss
}

// carry returns a message as it arrives from a peer.
func (c *Card) carry(peer *Card, message []byte) []byte {
	if (c.corrupts || peer.corrupts) && len(message) > 1<<10 {
		message[len(message)-1] ^= 0xff
	}
	return message
}

// occupy returns when the card is done with that many more packets, which reach it at the given time.
func (c *Card) occupy(from time.Time, packets uint64) time.Time {
	if c.delay == 0 {
		return from
	}
	if c.busyUntil.Before(from) {
		c.busyUntil = from
	}
	c.busyUntil = c.busyUntil.Add(time.Duration(packets) * c.delay)
	return c.busyUntil
}
