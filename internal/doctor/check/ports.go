package check

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

func (c *container) ports() (findings []finding.Finding) {
	for _, d := range c.devices {
		switch {
		case !d.Up():
			findings = append(findings, finding.New(finding.Error, "port-down", "no port of %s is active (port %d is %s)", d.IBName, d.Ports[0].Number, d.Ports[0].State).
				WithFix("Run `fabricwire doctor` on the node."))
		case d.Type == device.RoCE:
			findings = append(findings, c.gids(d)...)
		}
	}
	return findings
}

func portDir(d device.Device, port device.Port) string {
	return fmt.Sprintf("%s/ports/%d", d.SysPath[1:], port.Number)
}

// gidIndexes returns the indexes at which a RoCE port has an address.
func (c *container) gidIndexes(d device.Device, port device.Port) (indexes []int) {
	if d.Type != device.RoCE {
		return nil
	}
	dir := portDir(d, port) + "/gids"
	names, _ := hostfs.List(c.fsys, dir)
	for _, name := range names {
		if index, err := strconv.Atoi(name); err == nil && strings.Trim(hostfs.Optional(c.fsys, dir+"/"+name), "0:") != "" {
			indexes = append(indexes, index)
		}
	}
	return indexes
}

// gids looks for an address to send from. A RoCE GID comes from an IP address of
// a network interface, which in a pod is often in the host's namespace only.
func (c *container) gids(d device.Device) []finding.Finding {
	var elsewhere []string
	local := c.localAddresses()
	for _, port := range d.Ports {
		if !port.Active() {
			continue
		}
		for _, index := range c.gidIndexes(d, port) {
			netdev := hostfs.Optional(c.fsys, fmt.Sprintf("%s/gid_attrs/ndevs/%d", portDir(d, port), index))
			if netdev == "" {
				continue
			}
			if c.ownsGID(parseGID(hostfs.Optional(c.fsys, fmt.Sprintf("%s/gids/%d", portDir(d, port), index))), netdev, local) {
				return nil
			}
			if !slices.Contains(elsewhere, netdev) {
				elsewhere = append(elsewhere, netdev)
			}
		}
	}
	const fix = "Give the pod an interface on this card with an IP address (macvlan, ipvlan or a virtual function), or use hostNetwork."
	if elsewhere == nil {
		return []finding.Finding{finding.New(finding.Error, "no-usable-gid", "RoCE device %s has no usable GID in this network namespace", d.IBName).WithFix(fix)}
	}
	return []finding.Finding{finding.New(finding.Warning, "gid-outside-namespace",
		"the GIDs of %s belong to %s, outside this network namespace; librdmacm cannot use them, and other programs must be told a GID index",
		d.IBName, strings.Join(elsewhere, ", ")).WithFix(fix)}
}
