package metrics

import (
	"cmp"
	"math"
	"strings"
	"time"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api/cardlist"
)

// trafficFiles gives the metric of each counter that tells whether data moves, by the kernel's name.
var trafficFiles = func() map[string]string {
	files := map[string]string{}
	for _, row := range counterTable {
		switch row.metric {
		case "port_transmit_bytes", "port_receive_bytes", "port_transmit_packets", "port_receive_packets":
			for file := range strings.FieldsSeq(row.files) {
				files[file] = row.metric
			}
		}
	}
	return files
}()

// ReadTraffic reads the counters behind the metrics of bytes and packets. It waits for as long as the card does.
func ReadTraffic(source CounterSource, d device.Device) cardlist.Traffic {
	counters := source.Counters(d, func(name string) bool { return trafficFiles[name] != "" })
	type series struct {
		metric string
		port   int
	}
	sums, seen := map[string]uint64{}, map[series]bool{}
	for _, counter := range counters {
		key := series{trafficFiles[counter.Name], cmp.Or(counter.Port, 1)}
		// An InfiniBand port without extended counters stops at 32 bits, and would pass for idle.
		if !seen[key] && counter.Value != math.MaxUint32 {
			seen[key] = true
			sums[key.metric] += counter.Value * uint64(counterMetrics[counter.Name].scale)
		}
	}
	flow := func(unit string) *cardlist.Flow {
		sent, countsSent := sums["port_transmit_"+unit]
		received, countsReceived := sums["port_receive_"+unit]
		if !countsSent || !countsReceived {
			return nil
		}
		return &cardlist.Flow{Sent: sent, Received: received}
	}
	return cardlist.Traffic{Read: time.Now(), Bytes: flow("bytes"), Packets: flow("packets")}
}
