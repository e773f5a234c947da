package efacard

import (
	"encoding/binary"
	"sync/atomic"
	"unsafe"
)

var le = binary.LittleEndian

// pack lays out fixed-size values one after another, without padding.
func pack(values ...any) (out []byte) {
	for _, value := range values {
		var err error
		if out, err = binary.Append(out, le, value); err != nil {
			panic(err)
		}
	}
	return out
}

// record is a structure that the guest or QEMU has written.
type record []byte

func (r record) u16(at int) int    { return int(le.Uint16(r[at:])) }
func (r record) u32(at int) uint32 { return le.Uint32(r[at:]) }
func (r record) u64(at int) uint64 { return le.Uint64(r[at:]) }

// number reads a value of up to 8 bytes.
func number(data []byte) uint64 {
	var wide [8]byte
	copy(wide[:], data)
	return le.Uint64(wide[:])
}

// memory is a guest's RAM, indexed by physical address.
type memory []byte

func (m memory) at(address uint64, size int) record { return record(m[address:][:size]) }

// publish writes entry so that the word at offset last, which the guest polls, changes after all the others.
func (m memory) publish(address uint64, entry []byte, last int) {
	target := m.at(address, len(entry))
	copy(target, entry[:last])
	copy(target[last+4:], entry[last+4:])
	atomic.StoreUint32((*uint32)(unsafe.Pointer(&target[last])), le.Uint32(entry[last:]))
}

// ring is a queue in guest memory that the card fills.
type ring struct {
	base         uint64
	depth, count uint32
}

// push adds an entry. Bit 0 of the byte at phaseAt tells the guest that it is new: it is 1 on the first lap, and then alternates.
func (r *ring) push(ram memory, entry []byte, phaseAt int) {
	entry[phaseAt] |= byte(^(r.count / r.depth) & 1)
	ram.publish(r.base+uint64(r.count%r.depth)*uint64(len(entry)), entry, phaseAt&^3)
	r.count++
}

// buffer is registered memory, as pieces of guest RAM.
type buffer [][]byte

func (b buffer) size() (n uint64) {
	for _, piece := range b {
		n += uint64(len(piece))
	}
	return n
}

func (b buffer) fill(data []byte) {
	for _, piece := range b {
		data = data[copy(piece, data):]
	}
}

// Rights to a region.
const accessLocalWrite, accessRemoteWrite, accessRemoteRead = 1, 2, 4

// region is a range of a process's addresses, with the physical pages behind it.
type region struct {
	pd                      int
	start, length, pageSize uint64
	access                  byte
	pages                   []uint64
}

// readRegion reads a command that registers memory.
func readRegion(ram memory, cmd record) *region {
	mr := &region{pd: cmd.u16(4), length: cmd.u64(40), pageSize: 1 << (cmd[48] & 31), access: cmd[49], start: cmd.u64(56)}
	// The driver leaves the command's page count at zero.
	count := int((mr.start%mr.pageSize + mr.length + mr.pageSize - 1) / mr.pageSize)
	const listOutside, listIndirect, linkBytes, listPageBytes = 2, 4, 12, 4096
	list := cmd[8:40]
	if cmd[3]&listIndirect != 0 {
		// Each chunk of a chain names pages of the list, and ends with the next chunk's length and address.
		list = nil
		for next := cmd[8:20]; len(list) < count*8; {
			chunk := ram.at(next.u64(4), int(next.u32(0)))
			for ; len(chunk) > linkBytes; chunk = chunk[8:] {
				list = append(list, ram.at(chunk.u64(0), listPageBytes)...)
			}
			next = chunk
		}
	} else if cmd[3]&listOutside != 0 {
		list = ram.at(cmd.u64(12), int(cmd.u32(8)))
	}
	for i := range count {
		mr.pages = append(mr.pages, list.u64(8*i))
	}
	return mr
}

// resolve appends a range of registered memory to b, and reports whether key covers it with that access.
func (qp *queuePair) resolve(b *buffer, key uint32, address, length uint64, access byte) bool {
	if length == 0 {
		return true
	}
	mr := qp.card.mrs.get(int(key&0xffffff) - 1)
	if mr == nil || mr.pd != qp.pd || mr.access&access != access {
		return false
	}
	if address < mr.start || length > mr.length || address-mr.start > mr.length-length {
		return false
	}
	for offset := address - mr.start + mr.start%mr.pageSize; length > 0; {
		n := min(length, mr.pageSize-offset%mr.pageSize)
		*b = append(*b, qp.card.guest.ram.at(mr.pages[offset/mr.pageSize]+offset%mr.pageSize, int(n)))
		offset, length = offset+n, length-n
	}
	return true
}
