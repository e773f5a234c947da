package metrics

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

var (
	deviceLabels = []string{"device", "type", "holder_namespace", "holder_pod"}
	portLabels   = []string{"device", "type", "holder_namespace", "holder_pod", "port"}
)

// counterTable gives one name to what EFA, InfiniBand and soft-RoCE each spell
// their own way. Only these files are read, since each read can cost the card a command.
var counterTable = []struct{ metric, files, help string }{
	{"port_transmit_bytes", "tx_bytes port_xmit_data", "Bytes sent."},
	{"port_receive_bytes", "rx_bytes port_rcv_data", "Bytes received."},
	{"port_transmit_packets", "tx_pkts port_xmit_packets sent_pkts", "Packets sent."},
	{"port_receive_packets", "rx_pkts port_rcv_packets rcvd_pkts", "Packets received."},
	{"port_receive_drops", "rx_drops out_of_buffer", "Packets received and dropped."},
	{"port_receive_errors", "port_rcv_errors", "Packets received with an error."},
	{"port_transmit_discards", "port_xmit_discards", "Packets not sent because the port was down or congested."},
	{"port_transmit_wait_ticks", "port_xmit_wait", "Ticks in which the port had data but no credit to send it."},
	{"port_symbol_errors", "symbol_error", "Minor errors on the physical link."},
	{"port_link_downs", "link_downed", "Times that the link failed and went down."},
	{"port_rdma_read_bytes", "rdma_read_bytes", "Bytes received by RDMA reads."},
	{"port_rdma_write_bytes", "rdma_write_bytes", "Bytes written by RDMA writes."},
	{"port_retransmitted_packets", "retrans_pkts", "Packets sent again."},
	{"port_retransmit_timeouts", "retrans_timeout_events local_ack_timeout_err", "Times that an acknowledgement did not come."},
	{"port_unresponsive_remote_events", "unresponsive_remote_events", "Times that a peer did not respond."},
	{"port_impaired_remote_events", "impaired_remote_conn_events", "Times that a connection was slowed as impaired."},
	{"port_congestion_notifications", "rp_cnp_handled", "RoCE congestion notifications acted on."},
	{"device_command_errors", "cmds_err", "Commands that the card failed."},
	{"device_lost_commands", "no_completion_cmds", "Commands that the card never answered."},
	{"device_memory_registration_errors", "reg_mr_err", "Memory registrations that failed."},
}

type counterMetric struct {
	desc    *prometheus.Desc
	perPort bool
	scale   float64
}

// counterMetrics is by the kernel's name.
var counterMetrics = func() map[string]counterMetric {
	metrics := map[string]counterMetric{}
	for _, row := range counterTable {
		labels, perPort := deviceLabels, strings.HasPrefix(row.metric, "port_")
		if perPort {
			labels = portLabels
		}
		desc := prometheus.NewDesc("fabricwire_"+row.metric+"_total", row.help, labels, nil)
		for file := range strings.FieldsSeq(row.files) {
			scale := 1.0
			if strings.HasSuffix(file, "_data") {
				scale = 4 // InfiniBand counts 32-bit words
			}
			metrics[file] = counterMetric{desc, perPort, scale}
		}
	}
	return metrics
}()
