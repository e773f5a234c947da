package efacard

import "time"

// Operations of a work request.
const workSend, workRead, workWrite byte = 0, 1, 2

// workStatus is the status in a completion. Those from workBadRemoteKey on are about the other end.
type workStatus uint8

const (
	workOK           workStatus = 0
	workBadOperation workStatus = 3
	workBadAH        workStatus = 4
	workBadKey       workStatus = 5
	workTooLong      workStatus = 6
	workBadRemoteKey workStatus = 7
	workBadQP        workStatus = 9
	workNotReady     workStatus = 10
	workShortBuffer  workStatus = 11
	workUnreachable  workStatus = 15
	// workStalled never reaches the guest: the work is tried again later.
	workStalled workStatus = 255
)

type destination struct {
	gid gid
	qp  int
}

// work is a posted send entry.
type work struct {
	entry record
	to    destination
	// due is when slow cards at either end let it arrive.
	due time.Time
}

func (w *work) id() uint16            { return uint16(w.entry.u16(0)) }
func (w *work) operation() byte       { return w.entry[2] & 7 }
func (w *work) hasImmediate() bool    { return w.entry[2]&(1<<4) != 0 }
func (w *work) isInline() bool        { return w.entry[2]&(1<<5) != 0 }
func (w *work) wantsCompletion() bool { return w.entry[3]&(1<<4) != 0 }
func (w *work) immediate() uint32     { return w.entry.u32(8) }
func (w *work) handle() int           { return w.entry.u16(12) }
func (w *work) qkey() uint32          { return w.entry.u32(16) }

// length counts inline bytes, or else buffers.
func (w *work) length() int { return w.entry.u16(6) }

// A send entry ends with inline data, with the buffers of a send, or with the remote and the local buffer of a read or write.
const payloadAt, remoteAt, localAt, bufferBytes = 32, 32, 48, 16

func (qp *queuePair) readWork(entry record) *work {
	c := qp.card
	w := &work{entry: entry, to: destination{qp: entry.u16(4)}}
	if ah := c.ahs.get(w.handle()); ah != nil {
		w.to.gid = ah.gid
	}
	local, _ := qp.localBuffer(w)
	w.due = c.occupy(time.Now(), packets(local.size()))
	if peer := c.fabric.find(w.to.gid); peer != nil {
		w.due = peer.occupy(w.due, packets(local.size()))
	}
	return w
}

// resolveEntry is resolve for the length, key and address at an offset of a send entry.
func (qp *queuePair) resolveEntry(b *buffer, w *work, at int, access byte) bool {
	return qp.resolve(b, w.entry.u32(at+4), w.entry.u64(at+8), uint64(w.entry.u32(at)), access)
}

func (qp *queuePair) localBuffer(w *work) (local buffer, status workStatus) {
	ok := true
	switch operation := w.operation(); {
	case operation == workSend && w.isInline():
		local = buffer{w.entry[payloadAt:][:min(w.length(), sendEntryBytes-payloadAt)]}
	case operation == workSend:
		for i := range min(w.length(), 2) {
			ok = ok && qp.resolveEntry(&local, w, payloadAt+bufferBytes*i, 0)
		}
		if local.size() > mtu {
			return nil, workTooLong
		}
	case operation == workRead && qp.reliable:
		ok = qp.resolveEntry(&local, w, localAt, accessLocalWrite)
	case operation == workWrite && qp.reliable:
		ok = qp.resolveEntry(&local, w, localAt, 0)
	default:
		return nil, workBadOperation
	}
	if !ok {
		return nil, workBadKey
	}
	return local, workOK
}
