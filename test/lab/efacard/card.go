package efacard

import (
	"fmt"
	"time"
)

// Offsets in barRegisters.
const (
	regVersion           = 0x00
	regControllerVersion = 0x04
	regCaps              = 0x08
	regAdminBase         = 0x10
	regAdminCaps         = 0x18
	regAnswerBase        = 0x20
	regAnswerCaps        = 0x28
	regAdminDoorbell     = 0x2c
	regEventCaps         = 0x34
	regEventBase         = 0x38
	regEventConsumer     = 0x40
	regInterruptMask     = 0x4c
	regControl           = 0x54
	regStatus            = 0x58
	regReadRequest       = 0x5c
	regReadAnswerBase    = 0x60
	regEnd               = 0x6c

	statusReady, statusResetting = 1, 8
)

// Card is one emulated EFA. Its methods may be called from any goroutine.
type Card struct {
	fabric *Fabric
	guest  *Guest
	pci    *function
	// slot is the card's place in its guest.
	slot       int
	gid        gid
	keepAlives *time.Ticker
	faults
	state
}

// state is what a reset clears.
type state struct {
	regs [regEnd]byte
	hung bool
	// commands counts those that have been taken from the admin queue.
	commands        uint32
	answers, events ring
	wantsKeepAlive  bool
	pds, uars       table[struct{}]
	qps             table[queuePair]
	cqs             table[completionQueue]
	eqs             table[eventQueue]
	mrs             table[region]
	ahs             table[addressHandle]
	stats           counters
}

// Address is the card's PCI address in its guest.
func (c *Card) Address() string { return fmt.Sprintf("0000:%02x:00.0", c.rootBus()+1) }

// rootBus is the number of the card's own PCIe root. Its root port leads to the next bus.
func (c *Card) rootBus() int { return 0x10 + 4*c.slot }

func (c *Card) reg(r uint32) uint32    { return le.Uint32(c.regs[r:]) }
func (c *Card) reg64(r uint32) uint64  { return le.Uint64(c.regs[r:]) }
func (c *Card) setReg(r, value uint32) { le.PutUint32(c.regs[r:], value) }

func (c *Card) reset() {
	c.state = state{}
	c.setReg(regVersion, 1)
	c.setReg(regControllerVersion, 1)
	// The admin time-out is left at 0, which the driver takes for 30 s.
	const resetTimeout, dmaWidth = 10 << 1, 48 << 8
	c.setReg(regCaps, resetTimeout|dmaWidth)
	c.setReg(regStatus, statusReady)
}

// write takes what the guest stores in a BAR.
func (c *Card) write(bar int, offset uint32, data []byte) {
	switch bar {
	case barRegisters:
		c.writeRegister(offset, uint32(number(data)))
	case barSendRings:
		if qp := c.qps.get(int(offset / sendRingBytes)); qp != nil && int(offset%sendRingBytes) < len(qp.sendRing) {
			copy(qp.sendRing[offset%sendRingBytes:], data)
		}
	case barDoorbells:
		c.doorbell(offset, uint32(number(data)))
	}
}

func (c *Card) writeRegister(r, value uint32) {
	if r+4 > regEnd {
		return
	}
	c.setReg(r, value)
	switch r {
	case regReadRequest:
		// The driver reads a register by asking for it to be put in memory, after the request.
		c.guest.ram.publish(c.reg64(regReadAnswerBase), pack(value, c.reg(value>>16)), 0)
	case regControl:
		if value&1 != 0 {
			c.reset()
			c.setReg(regStatus, statusReady|statusResetting)
			c.fabric.progress()
		} else {
			c.setReg(regStatus, statusReady)
		}
	case regAnswerCaps:
		c.answers = ring{base: c.reg64(regAnswerBase), depth: value & 0xffff}
	case regEventCaps:
		c.events = ring{base: c.reg64(regEventBase), depth: value & 0xffff}
	case regAdminDoorbell:
		c.answerCommands()
	}
}

// sendKeepAlives runs until the guest is closed.
func (c *Card) sendKeepAlives() {
	defer c.keepAlives.Stop()
	for {
		select {
		case <-c.guest.closed:
			return
		case <-c.keepAlives.C:
		}
		c.fabric.mu.Lock()
		hasRoom := uint16(c.events.count-c.reg(regEventConsumer)) < uint16(c.events.depth)
		if c.wantsKeepAlive && hasRoom && !c.hung && !c.guest.paused {
			c.events.push(c.guest.ram, pack(uint16(groupKeepAlive), [62]byte{}), 4)
			c.adminInterrupt()
		}
		c.fabric.mu.Unlock()
	}
}

func (c *Card) adminInterrupt() {
	if c.reg(regInterruptMask)&1 == 0 {
		c.pci.interrupt(int(c.reg(regAnswerCaps) >> 24))
	}
}
