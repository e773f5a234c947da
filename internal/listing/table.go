// Package listing prints a snapshot for people.
package listing

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/text"
)

// Table prints a row for each device, then the skipped ones.
func Table(w io.Writer, s device.Snapshot, wide bool) error {
	var out strings.Builder
	columns := 7
	if wide {
		columns = 13
	}
	rows := [][]string{{
		"NAME", "TYPE", "VERBS NAME", "NODE", "STATE", "PCIE ROOT", "NUMA",
		"PCIE SWITCH", "DRIVER", "PCI ID", "GBPS", "FIRMWARE", "NETDEV",
	}}
	for _, d := range s.Devices {
		rate := ""
		if d.RateGbps > 0 {
			rate = strconv.FormatFloat(d.RateGbps, 'f', -1, 64)
		}
		rows = append(rows, []string{
			d.Name, string(d.Type), d.IBName, d.Nodes[0].Path, states(d), d.Root, numa(d.PCI),
			d.Switch, d.KernelDriver, d.DeviceID, rate, d.Firmware, d.Netdev,
		})
	}
	if len(s.Devices) == 0 {
		out.WriteString("No RDMA devices found.\n")
	} else {
		align(&out, rows, columns)
	}
	for _, d := range s.Devices {
		if d.Warning != "" {
			fmt.Fprintf(&out, "Warning: %s: %s\n", d.Name, text.Plain(d.Warning))
		}
	}
	if len(s.Skipped) > 0 {
		rows = [][]string{{"SKIPPED", "VERBS NAME", "REASON"}}
		for _, skipped := range s.Skipped {
			rows = append(rows, []string{skipped.Name, skipped.IBName, skipped.Reason})
		}
		out.WriteString("\n")
		align(&out, rows, 3)
	}
	_, err := io.WriteString(w, out.String())
	return err
}

func align(out *strings.Builder, rows [][]string, columns int) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i := range row {
			row[i] = cmp.Or(text.Plain(row[i]), "-")
		}
		_, _ = fmt.Fprintln(table, strings.Join(row[:columns], "\t"))
	}
	_ = table.Flush()
}

func states(d device.Device) string {
	var words []string
	for _, port := range d.Ports {
		words = append(words, strings.ToLower(port.State))
	}
	return strings.Join(words, ",")
}

func numa(pci device.PCI) string {
	if pci.NUMANode == nil {
		return ""
	}
	return strconv.Itoa(*pci.NUMANode)
}
