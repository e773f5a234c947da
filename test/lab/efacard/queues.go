package efacard

import (
	"slices"
	"time"
)

const (
	sendEntryBytes, recvEntryBytes = 64, 16

	// Each QP has a page of doorbells, and after them each CQ.
	doorbellPage, recvDoorbell = 4096, 64

	stateReset, stateReadyToReceive, stateError = 0, 2, 6
	// retryForever is the RNR retry count with which a send waits for its receiver.
	retryForever = 7
)

type eventQueue struct {
	ring
	vector int
}

type completionQueue struct {
	ring
	number, entryBytes int
	eq                 *eventQueue
	armed              bool
}

type queuePair struct {
	card   *Card
	number uint16
	pd     int
	// reliable is true for SRD, and false for UD.
	reliable         bool
	state, qkey, psn uint32
	rnrRetry         uint8
	sendCQ, recvCQ   *completionQueue

	// sendRing is on the card. The doorbell moves its entries to posted, where they stay until they complete.
	sendRing  []byte
	sendCount uint16
	posted    []*work

	recvRing           record
	recvHead, recvTail uint16
}

// doorbell takes a QP's count of posted entries, or a CQ's count of consumed ones with a request for an interrupt.
func (c *Card) doorbell(offset, value uint32) {
	page := int(offset / doorbellPage)
	if cq := c.cqs.get(page - maxQP); cq != nil && value>>31 != 0 {
		cq.armed = true
		if uint16(value) != uint16(cq.count) {
			c.notify(cq)
		}
	} else if qp := c.qps.get(page); qp != nil {
		if offset%doorbellPage == recvDoorbell {
			qp.recvTail = uint16(value)
		} else {
			qp.post(uint16(value))
		}
		c.fabric.progress()
	}
}

func (qp *queuePair) post(count uint16) {
	for ; qp.sendCount != count; qp.sendCount++ {
		entry := qp.sendRing[int(qp.sendCount)*sendEntryBytes%len(qp.sendRing):][:sendEntryBytes]
		qp.posted = append(qp.posted, qp.readWork(slices.Clone(entry)))
	}
}

// progress completes the posted work that can be, and returns when a slow card will let more go on, if ever.
// Work keeps its order for each destination. As under SRD, one that is stalled does not hold up the others.
func (qp *queuePair) progress(now time.Time) (next time.Time) {
	var stalled []destination
	qp.posted = slices.DeleteFunc(qp.posted, func(w *work) bool {
		if slices.Contains(stalled, w.to) {
			return false
		}
		status := workStalled
		if !w.due.After(now) {
			status = qp.transmit(w)
		} else if next.IsZero() || w.due.Before(next) {
			next = w.due
		}
		if status == workStalled {
			stalled = append(stalled, w.to)
			return false
		}
		if !qp.reliable && status >= workBadRemoteKey {
			status = workOK // A datagram's sender learns nothing of the other end.
		}
		if status != workOK || w.wantsCompletion() {
			const sendQueue = 1 << 1
			qp.card.complete(qp.sendCQ, pack(w.id(), status, sendQueue|w.operation()<<4, qp.number))
		}
		return true
	})
	return next
}

func (c *Card) complete(cq *completionQueue, fields []byte) {
	entry := make([]byte, cq.entryBytes)
	copy(entry, fields)
	cq.push(c.guest.ram, entry, 3)
	c.notify(cq)
}

func (c *Card) notify(cq *completionQueue) {
	if cq.armed && cq.eq != nil {
		cq.armed = false
		cq.eq.push(c.guest.ram, pack(uint64(0), uint64(cq.number)), 0)
		c.pci.interrupt(cq.eq.vector)
	}
}
