package efacard

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// These tests play the driver, for what the real one in test/efa does rarely or cannot be made to do.

const (
	pageBytes = 4096
	depth     = 4

	// Places in a guest's memory.
	adminAt, answersAt, eventsAt, completionsAt, receivesAt = 0x1000, 0x2000, 0x3000, 0x4000, 0x5000
	chunksAt, listAt, dataAt                                = 0x6000, 0x8000, 0x10000

	// The registered region starts within a page, and its list of pages takes more than one page.
	regionStart, regionPages = 0x7f0000000010, 600
	regionKey                = 1
)

// driver has one card with one SRD queue pair, and a region whose pages lie in memory in reverse order.
type driver struct {
	*Card
	t                        *testing.T
	ram                      memory
	commanded, posted, taken uint32
}

func newPair(t *testing.T) (a, b *driver) {
	fabric := new(Fabric)
	a, b = newDriver(t, fabric), newDriver(t, fabric)
	a.command(opCreateAH, map[int][]byte{4: b.gid[:]})
	b.command(opCreateAH, map[int][]byte{4: a.gid[:]})
	return a, b
}

func newDriver(t *testing.T, fabric *Fabric) *driver {
	d := &driver{t: t, ram: make(memory, dataAt+regionPages*pageBytes)}
	guest := fabric.addGuest(d.ram, 1)
	t.Cleanup(guest.Close)
	d.Card = guest.Cards[0]
	for _, r := range [][2]uint32{
		{regAdminBase, adminAt}, {regAdminCaps, depth}, {regAnswerBase, answersAt}, {regAnswerCaps, depth},
		{regEventBase, eventsAt}, {regEventCaps, 32},
	} {
		d.store(barRegisters, r[0], pack(r[1]))
	}
	d.command(opSetFeature, map[int][]byte{17: {featureEvents}, 24: pack(uint32(1 << groupKeepAlive))})
	d.command(opCreateCQ, map[int][]byte{5: {8}, 6: pack(uint16(32)), 12: pack(uint64(completionsAt))})
	d.command(opCreateQP, map[int][]byte{6: {2}, 16: pack(uint64(receivesAt)), 40: pack(uint32(depth * sendEntryBytes)), 48: pack(uint32(256))})
	d.command(opModifyQP, map[int][]byte{4: pack(uint32(1)), 12: pack(uint32(stateReadyToReceive))})

	for page := range regionPages {
		copy(d.ram[listAt+8*page:], pack(d.physical(page*pageBytes)-regionStart%pageBytes))
	}
	const chunkBytes = uint32(8 + 12)
	copy(d.ram[chunksAt:], pack(uint64(listAt), chunkBytes, uint64(chunksAt+pageBytes)))
	copy(d.ram[chunksAt+pageBytes:], pack(uint64(listAt+pageBytes)))
	d.command(opRegisterMR, map[int][]byte{
		3: {2 | 4}, 8: pack(chunkBytes, uint64(chunksAt)), 40: pack(uint64((regionPages - 1) * pageBytes)),
		48: {12, accessLocalWrite | accessRemoteRead | accessRemoteWrite}, 56: pack(uint64(regionStart)),
	})
	return d
}

func (d *driver) physical(offset int) uint64 {
	offset += regionStart % pageBytes
	return uint64(dataAt + (regionPages-1-offset/pageBytes)*pageBytes + offset%pageBytes)
}

func (d *driver) put(offset int, data []byte) {
	for i, b := range data {
		d.ram[d.physical(offset+i)] = b
	}
}

func (d *driver) get(offset, size int) (data []byte) {
	for i := range size {
		data = append(data, d.ram[d.physical(offset+i)])
	}
	return data
}

func (d *driver) store(bar int, offset uint32, data []byte) {
	d.fabric.change(func() { d.write(bar, offset, data) })
}

// look copies guest memory that the card's timers may be writing.
func (d *driver) look(address uint32, size int) (seen record) {
	d.fabric.change(func() { seen = slices.Clone(d.ram.at(uint64(address), size)) })
	return seen
}

func entry(fields map[int][]byte) []byte {
	out := make([]byte, 64)
	for at, value := range fields {
		copy(out[at:], value)
	}
	return out
}

// submit returns a function that tells whether the command has been answered, and how.
func (d *driver) submit(op byte, fields map[int][]byte) func() (adminStatus, bool) {
	slot, phase := d.commanded%depth*commandBytes, byte(^(d.commanded/depth)&1)
	fields[2] = []byte{op}
	copy(d.ram[adminAt+slot:], entry(fields))
	d.commanded++
	d.store(barRegisters, regAdminDoorbell, pack(d.commanded))
	return func() (adminStatus, bool) {
		answer := d.look(answersAt+slot, commandBytes)
		return adminStatus(answer[2]), answer[3]&1 == phase
	}
}

func (d *driver) command(op byte, fields map[int][]byte) {
	d.t.Helper()
	if status, answered := d.submit(op, fields)(); status != adminOK || !answered {
		d.t.Fatalf("command %d: answered %t, with status %d", op, answered, status)
	}
}

// post asks for an operation between the same offset of both regions.
func (d *driver) post(operation byte, offset, size int) {
	buffer := pack(uint32(size), uint32(regionKey), uint64(regionStart+offset))
	d.store(barSendRings, d.posted%depth*sendEntryBytes,
		entry(map[int][]byte{2: {operation, 1 << 4}, 6: pack(uint16(1)), remoteAt: buffer, localAt: buffer}))
	d.posted++
	d.store(barDoorbells, 0, pack(d.posted))
}

func (d *driver) postReceive(size int) {
	copy(d.ram[receivesAt:], pack(uint64(regionStart), uint16(0), uint16(size), uint32(1<<31|regionKey)))
	d.store(barDoorbells, recvDoorbell, pack(uint32(1)))
}

// want checks the statuses of the completions since its last call.
func (d *driver) want(statuses ...workStatus) {
	d.t.Helper()
	var got []workStatus
	for ; d.look(completionsAt+32*d.taken, 4)[3]&1 == 1; d.taken++ {
		got = append(got, workStatus(d.look(completionsAt+32*d.taken, 4)[2]))
	}
	if !slices.Equal(got, statuses) {
		d.t.Errorf("the completions have the statuses %v, want %v", got, statuses)
	}
}

func (d *driver) keepAlivesAfter(wait time.Duration) (n uint32) {
	time.Sleep(wait)
	synctest.Wait()
	for d.look(eventsAt+64*n, 8)[4]&1 == 1 {
		n++
	}
	return n
}

func TestReadsAndWritesFollowAChainedListOfPages(t *testing.T) {
	a, b := newPair(t)
	random := rand.NewChaCha8([32]byte{})
	for i, operation := range []byte{workWrite, workRead, workWrite, workRead, workWrite, workRead} {
		// These cross from the first page of the list to the second.
		offset, data := 510*pageBytes+i*1000, make([]byte, 3*pageBytes+i)
		_, _ = random.Read(data)
		from, to := a, b
		if operation == workRead {
			from, to = b, a
		}
		from.put(offset, data)
		sent := from.stats.basic.txBytes
		a.post(operation, offset, len(data))
		a.want(workOK)
		if counted := from.stats.basic.txBytes - sent; !bytes.Equal(to.get(offset, len(data)), data) || counted != uint64(len(data)) {
			t.Errorf("operation %d: the %d bytes differ, or %d were counted", operation, len(data), counted)
		}
	}
	a.post(workWrite, (regionPages-1)*pageBytes, 1)
	a.want(workBadKey)
	b.command(opDeregisterMR, map[int][]byte{4: pack(uint32(regionKey))})
	a.post(workWrite, 0, 1)
	a.want(workBadRemoteKey)
}

func TestASendWaitsForItsReceiverAndMustFit(t *testing.T) {
	for room, want := range map[int][2]workStatus{5: {workOK, workOK}, 4: {workShortBuffer, workTooLong}} {
		a, b := newPair(t)
		a.put(0, []byte("hello"))
		a.post(workSend, 0, 5)
		a.want()
		b.postReceive(room)
		a.want(want[0])
		b.want(want[1])
		if arrived := string(b.get(0, 5)) == "hello"; arrived != (room == 5) {
			t.Errorf("with room for %d bytes, the receiver has %q", room, b.get(0, 5))
		}
	}
}

func TestLossAtEitherEnd(t *testing.T) {
	a, b := newPair(t)
	for _, lossy := range []*driver{a, b} {
		lossy.Drop(WithErrors)
		a.post(workWrite, 0, 1)
		a.want(workUnreachable)
		lossy.Drop(Silently)
		a.post(workWrite, 0, 1)
		a.want()
		lossy.Drop(NoLoss)
		a.want(workOK)
	}
	if got := b.stats.basic.rxPackets; got != 2 {
		t.Errorf("%d packets arrived, want the 2 that waited", got)
	}
}

func TestASlowCardTakesItsTimeOverEachPacket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := newPair(t)
		b.Slow(time.Second)
		a.post(workWrite, 0, 2*mtu)
		a.post(workWrite, 0, 1)
		time.Sleep(time.Second / 2)
		for _, completions := range [][]workStatus{nil, {workOK}, {workOK}} {
			time.Sleep(time.Second)
			a.want(completions...)
		}
	})
}

func TestAHungCardIsSilentUntilItResumes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := newPair(t)
		before := a.keepAlivesAfter(3 * time.Second)
		a.Hang()
		answer := a.submit(opAllocPD, map[int][]byte{})
		b.post(workWrite, 0, 1)
		during := a.keepAlivesAfter(time.Minute)
		_, answeredHung := answer()
		b.want()
		a.Resume()
		_, answered := answer()
		b.want(workOK)
		if after := a.keepAlivesAfter(time.Second); before != 3 || during != 3 || after != 4 || answeredHung || !answered {
			t.Errorf("%d, %d and %d keep-alives; answered while hung %t, and afterwards %t", before, during, after, answeredHung, answered)
		}
	})
}
