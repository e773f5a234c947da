// Package listing prints a snapshot for people.
package listing

import (
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/output/terminal"
)

const noDevices = "No RDMA devices found."

// Table prints a row for each device, then the skipped ones.
func Table(w io.Writer, s device.Snapshot, wide bool) error {
	page := terminal.NewPage(w)
	headings := []string{"NAME", "TYPE", "VERBS NAME", "NODE", "STATE", "PCIE ROOT", "NUMA"}
	if wide {
		headings = append(headings, "PCIE SWITCH", "DRIVER", "PCI ID", "GBPS", "FIRMWARE", "NETDEV")
	}
	var rows, skipped [][]terminal.Span
	for _, d := range s.Devices {
		rate := ""
		if d.RateGbps > 0 {
			rate = strconv.FormatFloat(d.RateGbps, 'f', -1, 64)
		}
		rows = append(rows, slices.Concat(
			terminal.Normal.Each(d.Name, string(d.Type), d.IBName, d.Nodes[0].Path),
			[]terminal.Span{states(d)},
			terminal.Normal.Each(d.Root, numa(d.PCI), d.Switch, d.KernelDriver, d.DeviceID, rate, d.Firmware, d.Netdev),
		))
	}
	if rows == nil {
		page.Linef(noDevices)
	} else {
		page.Table(headings, rows)
	}
	for _, d := range s.Devices {
		if d.Warning != "" {
			page.Line(terminal.Warning.Of("Warning"), terminal.Text(": %s: %s", d.Name, d.Warning))
		}
	}
	for _, d := range s.Skipped {
		skipped = append(skipped, append(terminal.Normal.Each(d.Name, d.IBName), styleOf(d).Of(d.Reason)))
	}
	if skipped != nil {
		page.Line()
		page.Table([]string{"SKIPPED", "VERBS NAME", "REASON"}, skipped)
	}
	return page.Flush()
}

func styleOf(d device.Skipped) terminal.Style {
	if d.Faulty() {
		return terminal.Bad
	}
	return terminal.Normal
}

func states(d device.Device) terminal.Span {
	var words []string
	style := terminal.Good
	for _, port := range d.Ports {
		words = append(words, strings.ToLower(port.State))
		if !port.Active() {
			style = terminal.Warning
		}
	}
	if d.Spare {
		return terminal.Normal.Of("spare")
	}
	if !d.Up() {
		style = terminal.Bad
	}
	return style.Of(strings.Join(words, ","))
}

func numa(pci device.PCI) string {
	if pci.NUMANode == nil {
		return ""
	}
	return strconv.Itoa(*pci.NUMANode)
}
