package device

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

// Down is what else is known of a card that has no active port.
type Down struct {
	// NeverUp is true if the kernel's counters and all of this Host's scans show no link since the driver was bound.
	NeverUp bool `json:"neverUp,omitempty"`
	// Spare is true for a card that is taken to have no cable on purpose: it has never been up, while another card is.
	// A virtual function is a spare only if its parent is.
	Spare bool `json:"spare,omitempty"`
	// NoGUID is true for an InfiniBand virtual function that has not been given its GUIDs.
	NoGUID bool `json:"noGUID,omitempty"`
	// VirtualIndex is a virtual function's number under its parent, if the parent is seen.
	VirtualIndex *int `json:"virtualFunctionIndex,omitempty"`
}

// readDown reads the card whose verbs device lies at dir.
func readDown(fsys fs.FS, dir string, d *Device) Down {
	down := Down{NeverUp: !showsEarlierLink(fsys, dir, d)}
	if d.Function == VirtualFunction {
		down.NoGUID = d.Type == InfiniBand && hostfs.Optional(fsys, dir+"/node_guid") == "0000:0000:0000:0000"
		down.VirtualIndex = virtualIndex(fsys, dir+"/device/physfn", d.Address)
	}
	return down
}

func showsEarlierLink(fsys fs.FS, dir string, d *Device) bool {
	counted := func(name string) bool {
		n, _ := strconv.ParseUint(hostfs.Optional(fsys, name), 10, 64)
		return n > 0
	}
	for _, port := range d.Ports {
		counters := fmt.Sprintf("%s/ports/%d/counters/", dir, port.Number)
		// A port in INIT or ARMED has a link, and waits for the subnet manager.
		if port.State != "DOWN" || counted(counters+"link_downed") || counted(counters+"port_rcv_packets") {
			return true
		}
	}
	return d.Netdev != "" && counted(path.Join(dir, "device/net", firstNetdev(fsys, dir+"/device"), "carrier_up_count"))
}

func virtualIndex(fsys fs.FS, parent, address string) *int {
	names, _ := hostfs.List(fsys, parent)
	for _, name := range names {
		number, isLink := strings.CutPrefix(name, "virtfn")
		if !isLink {
			continue
		}
		if target, _ := fs.ReadLink(fsys, parent+"/"+name); path.Base(target) == address {
			if index, err := strconv.Atoi(number); err == nil {
				return &index
			}
		}
	}
	return nil
}

// markSpares comes after exclusion, since a host whose only live card is not served has a fault and no spare.
func (h *Host) markSpares(s *Snapshot) {
	spare, anyUp := map[string]bool{}, slices.ContainsFunc(s.Devices, Device.Up)
	for _, cards := range [][]Device{s.Devices, s.Excluded} {
		for i := range cards {
			d := &cards[i]
			if d.Up() {
				h.beenUp.Store(d.Name, true)
			} else if _, was := h.beenUp.Load(d.Name); was {
				d.NeverUp = false
			}
			if d.Function == PhysicalFunction && d.NeverUp && anyUp {
				spare[d.Address] = true
			}
		}
	}
	for i := range s.Devices {
		d := &s.Devices[i]
		d.Spare = d.NeverUp && (spare[d.Address] || spare[d.Parent])
	}
}
