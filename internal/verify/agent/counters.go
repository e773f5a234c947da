package agent

import (
	"encoding/binary"
	"fmt"
	"iter"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/verify/tool"
)

// The numbers of Linux's rdma/rdma_netlink.h.
const (
	nldev           = 5 << 10
	listDevices     = nldev + 1
	getStatistics   = nldev + 17
	attrDeviceIndex = 1
	attrDeviceName  = 2
	attrPort        = 3
	attrCounters    = 80
	attrCounterName = 82
	attrCount       = 83
)

// counters reads those of the card's active port. Outside the host's network sysfs has none,
// but netlink gives the driver's own to any user.
func (h *Host) counters(card device.Device) (tool.Counters, error) {
	port, counters := activePort(card).Number, tool.Counters{}
	for _, counter := range h.sysfs.Counters(card, tool.Counted) {
		if counter.Port == port {
			counters[counter.Name] = counter.Value
		}
	}
	if len(counters) > 0 {
		return counters, nil
	}
	devices, err := askKernel(listDevices, unix.NLM_F_DUMP, nil)
	for _, d := range devices {
		index := attribute(d, attrDeviceIndex)
		if unix.ByteSliceToString(attribute(d, attrDeviceName)) != card.IBName || len(index) != 4 {
			continue
		}
		var answers [][]byte
		answers, err = askKernel(getStatistics, 0, appendNumber(appendNumber(nil, attrDeviceIndex, binary.NativeEndian.Uint32(index)), attrPort, uint32(port)))
		for _, answer := range answers {
			for _, entry := range attributes(attribute(answer, attrCounters)) {
				if count := attribute(entry, attrCount); len(count) == 8 {
					counters[unix.ByteSliceToString(attribute(entry, attrCounterName))] = binary.NativeEndian.Uint64(count)
				}
			}
		}
	}
	if err != nil {
		return nil, fmt.Errorf("RDMA netlink: %w", err)
	}
	return counters, nil
}

// askKernel returns the bodies of the messages that answer one request.
func askKernel(command, flags uint16, body []byte) (answers [][]byte, err error) {
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_RDMA)
	if err != nil {
		return nil, err
	}
	defer unix.Close(socket)
	header := unix.NlMsghdr{Len: uint32(unix.NLMSG_HDRLEN + len(body)), Type: command, Flags: unix.NLM_F_REQUEST | flags}
	request, err := binary.Append(nil, binary.NativeEndian, header)
	if err != nil {
		return nil, err
	}
	if err := unix.Sendto(socket, append(request, body...), 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return nil, err
	}
	for {
		buffer := make([]byte, 32<<10)
		n, err := unix.Read(socket, buffer)
		if err != nil {
			return nil, err
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:n])
		if err != nil {
			return nil, err
		}
		for _, message := range messages {
			switch message.Header.Type {
			case unix.NLMSG_DONE:
				return answers, nil
			case unix.NLMSG_ERROR:
				return nil, unix.Errno(-int32(binary.NativeEndian.Uint32(message.Data)))
			}
			answers = append(answers, message.Data)
		}
		if flags&unix.NLM_F_DUMP == 0 {
			return answers, nil
		}
	}
}

func appendNumber(body []byte, kind uint16, number uint32) []byte {
	order := binary.NativeEndian
	return order.AppendUint32(order.AppendUint16(order.AppendUint16(body, unix.NLA_HDRLEN+4), kind), number)
}

// attributes yields the type and the value of each netlink attribute.
func attributes(body []byte) iter.Seq2[uint16, []byte] {
	return func(yield func(uint16, []byte) bool) {
		for len(body) >= unix.NLA_HDRLEN {
			size, kind := int(binary.NativeEndian.Uint16(body)), binary.NativeEndian.Uint16(body[2:])&^unix.NLA_F_NESTED
			if size < unix.NLA_HDRLEN || size > len(body) || !yield(kind, body[unix.NLA_HDRLEN:size]) {
				return
			}
			body = body[min(len(body), (size+unix.NLA_ALIGNTO-1)&^(unix.NLA_ALIGNTO-1)):]
		}
	}
}

func attribute(body []byte, wanted uint16) []byte {
	for kind, value := range attributes(body) {
		if kind == wanted {
			return value
		}
	}
	return nil
}
