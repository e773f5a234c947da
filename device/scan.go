package device

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/host/instancetype"
)

const verbsClass = "sys/class/infiniband"

// Scan reads the host once. A device that cannot be read is skipped; an error
// means that the devices could not even be listed.
func (h *Host) Scan() (Snapshot, error) {
	names, err := hostfs.List(h.fsys, verbsClass)
	for attempt := 1; err == nil; attempt++ {
		var s Snapshot
		if s, err = h.scan(names); err != nil {
			break
		}
		// A rename during the scan makes a sound device look broken.
		before := names
		names, err = hostfs.List(h.fsys, verbsClass)
		if err == nil && (slices.Equal(before, names) || attempt == 3) {
			return s, nil
		}
	}
	return Snapshot{}, fmt.Errorf("list devices under %s: %w", cmp.Or(h.dir, "the host root"), err)
}

func (h *Host) scan(ibNames []string) (Snapshot, error) {
	s := Snapshot{
		Devices:        []Device{},
		Skipped:        []Skipped{},
		RDMACM:         h.readRDMACM(),
		ExclusiveNetns: hostfs.Optional(h.fsys, "sys/module/ib_core/parameters/netns_mode") == "N",
	}
	devices, faults := make([]Device, len(ibNames)), make([]*fault, len(ibNames))
	for i, ibName := range ibNames {
		devices[i], faults[i] = h.identify(ibName)
	}
	h.describeAll(devices, faults)
	nodes := h.indexNodes()
	seen, usable := map[string]bool{}, map[string]bool{}
	for _, d := range devices {
		if seen[d.Name] = true; len(nodes.uverbs[d.IBName]) > 0 {
			if usable[d.Name] {
				h.crowded.Store(d.Name, true)
			}
			usable[d.Name] = true
		}
	}
	for i, d := range devices {
		// A ConnectX-8 has a second verbs device on its function, for subnet management, which never has a uverbs node.
		if usable[d.Name] && len(nodes.uverbs[d.IBName]) == 0 && (len(nodes.umad[d.IBName]) > 0 || h.distinctName(d) == d.Name) {
			continue
		}
		if faults[i] == nil {
			faults[i] = h.attachNodes(&d, nodes)
		}
		if d.Name = h.distinctName(d); faults[i] == nil && d.Address != "" {
			h.served.Store(d.Name, d.Type)
		}
		if fault := faults[i]; fault != nil {
			s.Skipped = append(s.Skipped, d.Skip(fault.code, fault.reason))
			continue
		}
		s.Devices = append(s.Devices, d)
	}
	if err := h.scanBus(&s, seen); err != nil {
		return Snapshot{}, err
	}
	slices.SortStableFunc(s.Devices, func(a, b Device) int { return compareAddresses(a.Address, b.Address) })
	slices.SortStableFunc(s.Skipped, bySkippedAddress)
	wiring := wiringOf(instancetype.Of(h.fsys))
	wiring.markEFAs(&s)
	h.exclude(&s)
	h.markSpares(&s)
	if h.neuron {
		if err := h.scanNeuron(&s, wiring); err != nil {
			return Snapshot{}, err
		}
	}
	return s, nil
}

func bySkippedAddress(a, b Skipped) int { return compareAddresses(a.Address, b.Address) }

// fault is why a device is skipped.
type fault struct {
	code   SkipCode
	reason string
}

func faultf(code SkipCode, format string, args ...any) *fault {
	return &fault{code, fmt.Sprintf(format, args...)}
}

// identify reads only the attributes that the kernel answers without asking the card, so it cannot hang.
func (h *Host) identify(ibName string) (Device, *fault) {
	d := Device{Name: label("verbs-" + ibName), IBName: ibName}
	dir := path.Join(verbsClass, ibName)
	if target, err := hostfs.Target(h.fsys, dir); err == nil {
		dir = target
	}
	d.SysPath = "/" + dir
	// The directory is PARENT/infiniband/NAME, and nearly all that is read here lies below PARENT.
	fsys, done := hostfs.Within(h.fsys, path.Dir(path.Dir(dir)))
	defer done()
	if _, err := hostfs.Names(fsys, dir); err != nil {
		return d, faultf(Unreadable, "%v", err)
	}
	// Only soft-RoCE has this file. Older kernels hang such a device below its
	// netdev's PCI function, which is not its own.
	if netdev := hostfs.Optional(fsys, dir+"/parent"); netdev != "" {
		d.Name = label("netdev-" + netdev)
		return d, nil
	}
	parent, err := hostfs.Target(fsys, dir+"/device")
	if err != nil {
		parent = path.Dir(path.Dir(dir))
	}
	d.KernelDriver = driverOf(fsys, parent)
	if d.KernelDriver == "efa" {
		d.Type = EFA
	}
	function := enclosingFunction(parent)
	if function == "" {
		if netdev := hostfs.Optional(fsys, dir+"/ports/1/gid_attrs/ndevs/0"); netdev != "" {
			d.Name = label("netdev-" + netdev)
		}
		return d, nil
	}
	d.PCI = readCard(fsys, function)
	d.Name = functionName(d.Address)
	// A card that is being unbound has lost its driver, but keeps its verbs device while any process has it open.
	if d.isEFA() {
		d.Type = EFA
	}
	if function != parent {
		// The number in an auxiliary device's name changes; sfnum is the administrator's choice.
		id := cmp.Or(hostfs.Optional(fsys, parent+"/sfnum"), path.Base(parent))
		d.Name = label("sf" + strings.TrimPrefix(d.Name, "pci") + "-" + id)
		d.Function, d.Parent, d.ParentNetdev, d.Address = SubFunction, d.Address, firstNetdev(fsys, function), ""
	}
	return d, nil
}

// describe completes an identified device. Its reads can reach the card.
func (h *Host) describe(d *Device) *fault {
	dir := d.SysPath[1:]
	fsys, done := hostfs.Within(h.fsys, dir)
	defer done()
	var err error
	if d.Ports, err = readPorts(fsys, dir); err != nil {
		return faultf(Unreadable, "%v", err)
	}
	main := d.Ports[max(0, slices.IndexFunc(d.Ports, Port.Active))]
	d.RateGbps, d.Netdev = main.RateGbps, main.Netdev
	d.Firmware = hostfs.Optional(fsys, dir+"/fw_ver")
	d.Type = cmp.Or(d.Type, classify(main.LinkLayer, hostfs.Optional(fsys, dir+"/node_type")))
	if d.Type == InfiniBand && main.Active() {
		d.Subnet, d.PKeys = readPartitions(fsys, fmt.Sprintf("%s/ports/%d", dir, main.Number))
	}
	if d.Function != "" {
		d.Board, d.SlowLink = hostfs.Optional(fsys, dir+"/board_id"), readSlowLink(h.fsys, d)
	}
	if d.Address != "" {
		function := dir + "/device"
		d.Netdev = h.netdevOf(fsys, function, d)
		if !d.Up() {
			d.Down = readDown(fsys, dir, d)
		}
		if d.Type == InfiniBand {
			manager, err := h.managesNVLink(d.Address, function, forever)
			if manager {
				return nvlinkFault
			}
			if err != nil {
				d.Warning = fmt.Sprintf("could not check whether it manages NVLink (%v)", err)
			}
		}
	}
	return nil
}

func classify(linkLayer, nodeType string) Type {
	switch {
	case linkLayer == "InfiniBand":
		return InfiniBand
	case linkLayer == "Ethernet" && strings.HasSuffix(nodeType, "RNIC"):
		return IWARP
	case linkLayer == "Ethernet" && !strings.Contains(nodeType, "usNIC"):
		return RoCE
	}
	return Other
}

// Current reports whether d, from an earlier snapshot, still has the same
// nodes. It is much cheaper than a scan and never waits for a card. If d is out
// of date, a running Watch scans at once.
func (h *Host) Current(d Device) bool {
	current := h.unchanged(d)
	if !current {
		h.askForScan()
	}
	return current
}

// sameCard reports whether d's verbs name still stands for d.
func (h *Host) sameCard(d Device) bool {
	// A PCI function is named after its address, which is a part of the path.
	if target, err := hostfs.Target(h.fsys, path.Join(verbsClass, d.IBName)); err == nil && d.Address != "" {
		return "/"+target == d.SysPath && d.Name == h.distinctName(Device{Name: functionName(d.Address), IBName: d.IBName})
	}
	now, failure := h.identify(d.IBName)
	return failure == nil && now.SysPath == d.SysPath && d.Name == h.distinctName(now)
}

func (h *Host) unchanged(d Device) bool {
	if d.Type == Neuron {
		return h.sameNeuron(d.Nodes[0])
	}
	current := h.sameCard(d)
	for _, node := range d.Nodes {
		current = current && h.owns(d.IBName, uverbsClass, node)
	}
	for _, node := range d.UMADNodes {
		current = current && h.owns(d.IBName, madClass, node)
	}
	return current
}
