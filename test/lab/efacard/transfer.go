package efacard

import "slices"

// routeHeaderBytes precede a datagram in its receiver's buffer.
const routeHeaderBytes = 40

// counters are laid out as the driver asks for them, a group at a time.
type counters struct {
	basic    struct{ txBytes, txPackets, rxBytes, rxPackets, rxDrops uint64 }
	messages struct{ sendBytes, sends, recvBytes, recvs uint64 }
	read     struct{ requests, bytes, errors, servedBytes uint64 }
	write    struct{ requests, bytes, errors, receivedBytes uint64 }
}

func packets(size uint64) uint64 { return max(1, (size+mtu-1)/mtu) }

func (s *counters) transmitted(size uint64) {
	s.basic.txPackets += packets(size)
	s.basic.txBytes += size
}

func (s *counters) received(size uint64) {
	s.basic.rxPackets += packets(size)
	s.basic.rxBytes += size
}

// requested counts a work request that has left the card.
func (s *counters) requested(operation byte, size uint64, status workStatus) {
	failures := uint64(min(status, 1))
	switch operation {
	case workSend:
		s.messages.sends++
		s.messages.sendBytes += size
		s.transmitted(size)
	case workWrite:
		s.write.requests++
		s.write.bytes += size
		s.write.errors += failures
		s.transmitted(size)
	case workRead:
		s.read.requests++
		s.read.bytes += size
		s.read.errors += failures
	}
}

// transmit is the sending card's half of a work request.
func (qp *queuePair) transmit(w *work) workStatus {
	c := qp.card
	peer := c.fabric.find(w.to.gid)
	loss := c.lossTo(peer)
	if c.hung || loss == Silently && qp.reliable {
		return workStalled
	}
	local, status := qp.localBuffer(w)
	if status != workOK {
		return status
	}
	if ah := c.ahs.get(w.handle()); ah == nil || ah.pd != qp.pd {
		return workBadAH
	}
	status = workUnreachable
	if loss == NoLoss {
		status = peer.accept(qp, w, local)
	}
	if status == workNotReady && qp.reliable && qp.rnrRetry == retryForever {
		return workStalled
	}
	c.stats.requested(w.operation(), local.size(), status)
	return status
}

// accept is the other card's half.
func (c *Card) accept(from *queuePair, w *work, theirs buffer) workStatus {
	qp := c.qps.get(w.to.qp)
	if qp == nil || qp.reliable != from.reliable || qp.state < stateReadyToReceive || qp.state == stateError || qp.qkey != w.qkey() {
		c.stats.basic.rxDrops++
		return workBadQP
	}
	needsReceive := w.operation() == workSend || w.hasImmediate()
	if needsReceive && qp.recvHead == qp.recvTail {
		if !qp.reliable {
			c.stats.basic.rxDrops++
		}
		return workNotReady
	}
	var ours buffer
	size := theirs.size()
	switch w.operation() {
	case workRead:
		if !qp.resolveEntry(&ours, w, remoteAt, accessRemoteRead) {
			return workBadRemoteKey
		}
		theirs.fill(slices.Concat(ours...))
		c.stats.read.servedBytes += size
		c.stats.transmitted(size)
		from.card.stats.received(size)
		return workOK
	case workWrite:
		if !qp.resolveEntry(&ours, w, remoteAt, accessRemoteWrite) {
			return workBadRemoteKey
		}
		ours.fill(slices.Concat(theirs...))
		c.stats.write.receivedBytes += size
	}
	c.stats.received(size)
	if !needsReceive {
		return workOK
	}
	return qp.receive(from, w, theirs)
}

// takeReceive uses up one posted receive, which may span several entries of the ring.
func (qp *queuePair) takeReceive() (id uint16, target buffer, status workStatus) {
	for first, last := true, false; !last && qp.recvHead != qp.recvTail; first = false {
		entry := qp.recvRing[int(qp.recvHead)*recvEntryBytes%len(qp.recvRing):]
		qp.recvHead++
		if first {
			id = uint16(entry.u16(8))
		}
		if !qp.resolve(&target, entry.u32(12), entry.u64(0), uint64(entry.u16(10)), accessLocalWrite) {
			status = workBadKey
		}
		last = entry.u32(12)>>31 != 0
	}
	return id, target, status
}

// receive delivers a send, or the immediate data of a write.
func (qp *queuePair) receive(from *queuePair, w *work, payload buffer) workStatus {
	c := qp.card
	id, target, status := qp.takeReceive()
	// A long completion ends with the upper half of a write's length, or with the sender's GID.
	tail := pack(uint16(payload.size() >> 16))
	if w.operation() == workSend {
		tail = from.card.gid[:]
		c.stats.messages.recvs++
		c.stats.messages.recvBytes += payload.size()
		if !qp.reliable {
			payload = append(buffer{make([]byte, routeHeaderBytes)}, payload...)
		}
		if status == workOK && payload.size() > target.size() {
			status = workTooLong
		}
		if status == workOK {
			target.fill(c.carry(from.card, slices.Concat(payload...)))
		}
	}
	const recvQueue, withImmediate = 2 << 1, 1 << 3
	flags := recvQueue | w.operation()<<4
	if w.hasImmediate() {
		flags |= withImmediate
	}
	// A sender for which the receiver has no handle gets 0xffff.
	sender := uint16(c.findAH(from.card.gid, qp.pd))
	c.complete(qp.recvCQ, pack(id, status, flags, qp.number, uint16(payload.size()), sender, from.number, w.immediate(), tail))
	if status != workOK {
		return workShortBuffer
	}
	return workOK
}
