package check

import (
	"encoding/binary"
	"errors"
	"math"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Answer is what an EFA says of itself.
type Answer struct {
	NoRDMARead bool
}

// The messages of the kernel's rdma/ib_user_verbs.h and rdma/efa-abi.h. Each reply goes to the address in its request.
type (
	contextRequest struct {
		Command           uint32
		InWords, OutWords uint16 // of 4 bytes
		Reply             uint64
		// Features are the limits of the card that the caller promises to respect.
		Features, _ uint32
	}
	contextReply struct {
		eventFD int32
		_       [60]byte
	}
	queryRequest struct {
		Command                       uint32
		InWords, OutWords             uint16 // of 8 bytes
		Reply                         uint64
		DriverInWords, DriverOutWords uint16
		_                             [12]byte
	}
	queryReply struct {
		_            [queryCoreWords]uint64
		_            [20]byte
		capabilities uint32
	}
)

const (
	commandGetContext  = 0
	commandQueryDevice = 1 | 1<<31 // in its extended form
	queryCoreWords     = 23
	queryDriverWords   = 3

	featureTxBatch, featureMinSendDepth = 1, 2
	capabilityRDMARead                  = 1
)

// Ask implements [Process].
func (s Self) Ask(path string) (Answer, error) {
	// The kernel takes commands only under the very credentials that opened the node, and each thread may have its own.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	node, err := s.open(path)
	if err != nil {
		return Answer{}, err
	}
	defer func() { _ = node.Close() }()
	if info, err := node.Stat(); err != nil || info.Mode()&os.ModeCharDevice == 0 {
		return Answer{}, errors.New("it is no device node")
	}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	context, query := &contextReply{eventFD: -1}, &queryReply{capabilities: math.MaxUint32}
	pinner.Pin(context)
	pinner.Pin(query)

	err = binary.Write(node, binary.NativeEndian, contextRequest{
		Command: commandGetContext, InWords: uint16(unsafe.Sizeof(contextRequest{}) / 4), OutWords: uint16(unsafe.Sizeof(*context) / 4),
		Reply: uint64(uintptr(unsafe.Pointer(context))), Features: featureTxBatch | featureMinSendDepth,
	})
	if err != nil {
		return Answer{}, err
	}
	if context.eventFD >= 0 {
		_ = unix.Close(int(context.eventFD))
	}
	// The driver answers this one from memory. If it does not, the card is taken to be able.
	_ = binary.Write(node, binary.NativeEndian, queryRequest{
		Command: commandQueryDevice, InWords: 1, OutWords: queryCoreWords,
		Reply: uint64(uintptr(unsafe.Pointer(query))), DriverOutWords: queryDriverWords,
	})
	return Answer{NoRDMARead: query.capabilities&capabilityRDMARead == 0}, nil
}
