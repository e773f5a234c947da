package metrics

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/fabricwire/fabricwire/device"
)

type fixedCounters []device.Counter

func (f fixedCounters) Counters(_ device.Device, want func(string) bool) []device.Counter {
	return slices.DeleteFunc(slices.Clone(f), func(c device.Counter) bool { return !want(c.Name) })
}

func TestTrafficIsReadFromEachDriversCounters(t *testing.T) {
	on := func(port int, sent, received string, value uint64) fixedCounters {
		return fixedCounters{{Name: sent, Port: port, Value: value}, {Name: received, Port: port, Value: value + 1}}
	}
	for name, c := range map[string]struct {
		counters fixedCounters
		want     string
	}{
		"EFA, with the port and the device": {slices.Concat(on(1, "tx_bytes", "rx_bytes", 10), on(0, "tx_bytes", "rx_bytes", 10), on(1, "tx_pkts", "rx_pkts", 1)), "&{10 11} &{1 2}"},
		"InfiniBand, in words on two ports": {slices.Concat(on(1, "port_xmit_data", "port_rcv_data", 10), on(2, "port_xmit_data", "port_rcv_data", 1)), "&{44 52} <nil>"},
		"InfiniBand, stuck at 32 bits":      {on(1, "port_xmit_data", "port_rcv_data", math.MaxUint32-1), "<nil> <nil>"},
		"soft-RoCE, in packets alone":       {on(1, "sent_pkts", "rcvd_pkts", 5), "<nil> &{5 6}"},
		"others":                            {on(1, "rx_drops", "symbol_error", 5), "<nil> <nil>"},
	} {
		traffic := ReadTraffic(c.counters, device.Device{})
		if got := fmt.Sprint(traffic.Bytes, traffic.Packets); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
