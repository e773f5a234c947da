package doctor

import (
	"cmp"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api/selection"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// portsDown is lenient when the node has all that is expected of it.
func portsDown(s device.Snapshot, enough bool) []finding.Finding {
	var findings []finding.Finding
	for _, d := range s.Devices {
		if d.Spare && d.Parent != "" {
			continue // it is its parent that has no cable
		}
		severity := finding.Error
		if d.Up() || d.Spare || enough {
			severity = finding.Warning
		}
		for _, port := range d.Ports {
			if port.Active() {
				continue
			}
			message := fmt.Sprintf("port %d of %s is %s", port.Number, describe(d.Address, d.IBName), port.State)
			if d.Spare {
				message += " and has never been up, so it is taken for a spare and not offered"
			}
			findings = append(findings, finding.New(severity, health.PortDown, "%s", message).WithFix(portFix(s, d, port)))
		}
	}
	return findings
}

func portFix(s device.Snapshot, d device.Device, port device.Port) string {
	all := slices.Concat(s.Devices, s.Excluded)
	parent := slices.IndexFunc(all, func(other device.Device) bool { return d.Parent != "" && other.Address == d.Parent })
	fix := "Check the cable and the switch port."
	switch {
	case parent >= 0 && !all[parent].Up():
		return fmt.Sprintf("Its parent %s is down too: repair that link.", describe(d.Parent, all[parent].IBName))
	case d.Function == device.VirtualFunction && d.Parent == "":
		return "It is a virtual function of the hypervisor's card. Bring its network interface up; if it stays down, report the machine to its provider."
	case parent >= 0:
		return fmt.Sprintf("Its parent %s is active on the same cable. %s", describe(d.Parent, all[parent].IBName), virtualFix(d, port))
	case port.LinkLayer == "InfiniBand" && port.State != "DOWN":
		fix = "The link is up but no subnet manager has configured it: check that one runs on the fabric."
	case port.LinkLayer == "Ethernet":
		fix = "Bring the port's network interface up, and check the cable and the switch port."
	}
	if d.Spare {
		fix += " If it has no cable on purpose, --exclude pciBusID=" + d.Address + " ends this warning."
	}
	return fix
}

// virtualFix is for a virtual function or sub-function that is down while its parent is not.
func virtualFix(d device.Device, port device.Port) string {
	index := "N"
	if d.VirtualIndex != nil {
		index = strconv.Itoa(*d.VirtualIndex)
	}
	set := fmt.Sprintf("ip link set %s vf %s", cmp.Or(d.ParentNetdev, "PF"), index)
	switch {
	case d.NoGUID:
		return fmt.Sprintf("This virtual function has no GUID: run `%s node_guid GUID port_guid GUID`, then bind its driver again.", set)
	case port.LinkLayer == "Ethernet" && d.Function == device.SubFunction:
		return fmt.Sprintf("Run `ip link set %s up`, and bring its representor up.", cmp.Or(d.Netdev, "NETDEV"))
	case port.LinkLayer == "Ethernet":
		return fmt.Sprintf("Run `ip link set %s up`. If it stays down, run `%s state auto`, or bring its representor up.", cmp.Or(d.Netdev, "NETDEV"), set)
	}
	return fmt.Sprintf("Run `%s state auto`, and check that the subnet manager has virtualization enabled.", set)
}

func degradedLinks(fsys fs.FS, s device.Snapshot, pools selection.Pools) []finding.Finding {
	var findings []finding.Finding
	reasons := health.FindDegraded(fsys, s.Devices, pools)
	for _, d := range s.Devices {
		if reason := reasons[d.Name]; reason != "" {
			findings = append(findings, Degraded(d, reason))
		}
	}
	return findings
}

// Degraded is the finding for a card that is up but slow, for a reason that package health gave.
func Degraded(d device.Device, reason string) finding.Finding {
	fix := "Reseat or replace the cable, and check the speed that the switch port is set to."
	switch {
	case strings.Contains(reason, "PCIe"):
		fix = "Reboot the node. If the link stays slow, reseat the card and check its slot's settings in the firmware; `lspci -vv` shows the link."
	case d.Type == device.EFA:
		fix = "Check whether its peers are alive. If only this node sends packets again, replace it."
	case strings.Contains(reason, "symbol errors"):
		fix = "Clean, reseat or replace the cable, then clear the port's counters with `perfquery -R`."
	case strings.Contains(reason, "packets"):
		fix = "Check the cable, and that flow control and congestion control are set alike on the cards and the switches."
	}
	return finding.New(finding.Warning, health.LinkDegraded, "%s is up but degraded: %s", describe(d.Address, d.IBName), reason).WithFix(fix)
}
