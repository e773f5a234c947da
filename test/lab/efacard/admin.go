package efacard

import "slices"

// Admin commands.
const (
	opCreateQP = iota + 1
	opModifyQP
	opQueryQP
	opDestroyQP
	opCreateAH
	opDestroyAH
	opRegisterMR
	opDeregisterMR
	opCreateCQ
	opDestroyCQ
	opGetFeature
	opSetFeature
	opGetStats
	opAllocPD
	opFreePD
	opAllocUAR
	opFreeUAR
	opCreateEQ
	opDestroyEQ
)

type adminStatus uint8

const (
	adminOK          adminStatus = 0
	adminExhausted   adminStatus = 1
	adminUnsupported adminStatus = 3
	adminIllegal     adminStatus = 5
)

// commandBytes is the size of an admin command, and of its answer.
const commandBytes = 64

// answerCommands takes the commands up to the doorbell's count from the admin queue.
func (c *Card) answerCommands() {
	for !c.hung && uint16(c.commands) != uint16(c.reg(regAdminDoorbell)) {
		slot := c.commands % (c.reg(regAdminCaps) & 0xffff)
		c.commands++
		cmd := c.guest.ram.at(c.reg64(regAdminBase)+uint64(slot)*commandBytes, commandBytes)
		body, status := c.execute(cmd)
		answer := make([]byte, commandBytes)
		copy(answer, pack(uint16(cmd.u16(0)&0xfff), status, uint8(0), uint16(0), uint16(c.commands), body))
		c.answers.push(c.guest.ram, answer, 3)
		c.adminInterrupt()
	}
}

// numbered is the answer of the commands that return only a 16-bit number.
func numbered(id int, ok bool) ([]byte, adminStatus) {
	if !ok {
		return nil, adminExhausted
	}
	return pack(uint16(id)), adminOK
}

func (c *Card) execute(cmd record) ([]byte, adminStatus) {
	switch cmd[2] {
	case opGetFeature:
		return c.feature(cmd[17])
	case opSetFeature:
		if cmd[17] == featureEvents {
			c.wantsKeepAlive = cmd.u32(24)&(1<<groupKeepAlive) != 0
		}
		return nil, adminOK
	case opGetStats:
		groups := [][]byte{pack(c.stats.basic), pack(c.stats.messages), pack(c.stats.read), pack(c.stats.write)}
		if int(cmd[16]) >= len(groups) {
			return nil, adminIllegal
		}
		return groups[cmd[16]], adminOK
	case opAllocPD:
		return numbered(c.pds.add(&struct{}{}, maxPD))
	case opFreePD:
		return nil, c.pds.remove(cmd.u16(4))
	case opAllocUAR:
		return numbered(c.uars.add(&struct{}{}, maxPD))
	case opFreeUAR:
		return nil, c.uars.remove(cmd.u16(4))
	case opCreateEQ:
		return numbered(c.eqs.add(&eventQueue{ring{base: cmd.u64(8), depth: uint32(cmd.u16(4))}, int(cmd[6])}, msixVectors-1))
	case opDestroyEQ:
		return nil, c.eqs.remove(cmd.u16(4))
	case opCreateAH:
		return c.createAH(gid(cmd[4:20]), cmd.u16(20))
	case opDestroyAH:
		if ah := c.ahs.get(cmd.u16(4)); ah != nil && ah.users > 1 {
			ah.users--
			return nil, adminOK
		}
		return nil, c.ahs.remove(cmd.u16(4))
	case opRegisterMR:
		return c.registerMR(cmd)
	case opDeregisterMR:
		return nil, c.mrs.remove(int(cmd.u32(4)) - 1)
	case opCreateCQ:
		return c.createCQ(cmd)
	case opDestroyCQ:
		return nil, c.cqs.remove(cmd.u16(4))
	case opCreateQP:
		return c.createQP(cmd)
	case opModifyQP:
		return nil, c.modifyQP(cmd)
	case opQueryQP:
		if qp := c.qps.get(int(cmd.u32(4))); qp != nil {
			return pack(qp.state, qp.qkey, qp.psn, uint8(0), qp.rnrRetry), adminOK
		}
		return nil, adminIllegal
	case opDestroyQP:
		defer c.fabric.progress()
		return nil, c.qps.remove(int(cmd.u32(4)))
	}
	return nil, adminUnsupported
}

type addressHandle struct {
	gid       gid
	pd, users int
}

func (c *Card) findAH(to gid, pd int) int {
	return slices.IndexFunc(c.ahs, func(ah *addressHandle) bool { return ah != nil && ah.gid == to && ah.pd == pd })
}

// createAH gives a GID just one number in a PD, because receivers know senders by it.
func (c *Card) createAH(to gid, pd int) ([]byte, adminStatus) {
	if id := c.findAH(to, pd); id >= 0 {
		c.ahs[id].users++
		return numbered(id, true)
	}
	return numbered(c.ahs.add(&addressHandle{to, pd, 1}, maxAH))
}

// registerMR gives a region its number plus one as both of its keys, since no key is zero.
func (c *Card) registerMR(cmd record) ([]byte, adminStatus) {
	id, ok := c.mrs.add(readRegion(c.guest.ram, cmd), maxMR)
	if !ok {
		return nil, adminExhausted
	}
	return pack(uint32(id+1), uint32(id+1)), adminOK
}

func (c *Card) createCQ(cmd record) ([]byte, adminStatus) {
	cq := &completionQueue{ring: ring{base: cmd.u64(12), depth: uint32(cmd.u16(6))}, entryBytes: int(cmd[5]&31) * 4}
	const wantsInterrupts = 1 << 5
	if cmd[4]&wantsInterrupts != 0 {
		cq.eq = c.eqs.get(cmd.u16(8))
	}
	var ok bool
	if cq.number, ok = c.cqs.add(cq, maxCQ); !ok {
		return nil, adminExhausted
	}
	hasDoorbell := uint32(0)
	if cq.eq != nil {
		hasDoorbell = 1
	}
	return pack(uint16(cq.number), uint16(cq.depth), uint32(maxQP+cq.number)*doorbellPage, hasDoorbell), adminOK
}

func (c *Card) createQP(cmd record) ([]byte, adminStatus) {
	const typeSRD = 2
	qp := &queuePair{
		card: c, pd: cmd.u16(4), reliable: cmd[6] == typeSRD, rnrRetry: retryForever,
		sendCQ: c.cqs.get(int(cmd.u32(24))), recvCQ: c.cqs.get(int(cmd.u32(28))),
		recvRing: c.guest.ram.at(cmd.u64(16), int(cmd.u32(48))),
	}
	if qp.sendCQ == nil || qp.recvCQ == nil || cmd.u32(40) > sendRingBytes {
		return nil, adminIllegal
	}
	qp.sendRing = make([]byte, cmd.u32(40))
	id, ok := c.qps.add(qp, maxQP)
	if !ok {
		return nil, adminExhausted
	}
	qp.number = uint16(id)
	page := uint32(id) * doorbellPage
	return pack(uint32(id), qp.number, [3]uint16{}, page, page+recvDoorbell, uint32(id)*sendRingBytes), adminOK
}

func (c *Card) modifyQP(cmd record) adminStatus {
	qp, mask := c.qps.get(int(cmd.u32(8))), cmd.u32(4)
	if qp == nil {
		return adminIllegal
	}
	const setState, setQKey, setPSN, setRNRRetry = 1, 4, 8, 32
	if mask&setState != 0 {
		if qp.state = cmd.u32(12); qp.state == stateReset {
			qp.posted, qp.sendCount, qp.recvHead, qp.recvTail = nil, 0, 0, 0
		}
	}
	if mask&setQKey != 0 {
		qp.qkey = cmd.u32(20)
	}
	if mask&setPSN != 0 {
		qp.psn = cmd.u32(24)
	}
	if mask&setRNRRetry != 0 {
		qp.rnrRetry = cmd[29]
	}
	return adminOK
}
