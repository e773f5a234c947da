package device

import (
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

// SlowLink is a PCIe link that runs below what both of its ends can do.
type SlowLink struct {
	// Address is the function at the link's lower end: the card, or a switch above it.
	Address string    `json:"pciAddress"`
	Current LinkSpeed `json:"current"`
	Maximum LinkSpeed `json:"maximum"`
}

// LinkSpeed is a PCIe link's speed and width.
type LinkSpeed struct {
	// GTs is the speed of one lane, in GT/s.
	GTs   float64 `json:"gts"`
	Lanes int     `json:"lanes"`
}

// String returns the speed as in "16 GT/s x8".
func (l LinkSpeed) String() string {
	return strconv.FormatFloat(l.GTs, 'f', -1, 64) + " GT/s x" + strconv.Itoa(l.Lanes)
}

func (l LinkSpeed) below(other LinkSpeed) bool { return l.GTs < other.GTs || l.Lanes < other.Lanes }

// readSlowLink returns the first slow link on the way from a card to its root, if any.
func readSlowLink(fsys fs.FS, d *Device) *SlowLink {
	// An EFA's place on the bus is emulated, and so is that of a virtual function whose parent is not seen.
	function := enclosingFunction(d.SysPath[1:])
	if d.Function == "" || d.Function == VirtualFunction && d.Parent == "" || function == "" {
		return nil
	}
	if d.Function == VirtualFunction {
		function = path.Join(path.Dir(function), d.Parent) // its own link registers read as zero
	}
	// Every second step of the path is a link. The others lie inside a switch.
	for lower := function; pciAddress.MatchString(path.Base(lower)); lower = path.Dir(path.Dir(lower)) {
		current, known := readLinkSpeed(fsys, lower+"/current")
		if !known {
			continue
		}
		most, known := readLinkSpeed(fsys, lower+"/max")
		if !known || !current.below(most) {
			continue
		}
		if slot, known := readLinkSpeed(fsys, path.Dir(lower)+"/max"); known {
			most = LinkSpeed{min(most.GTs, slot.GTs), min(most.Lanes, slot.Lanes)}
		}
		if current.below(most) {
			return &SlowLink{Address: path.Base(lower), Current: current, Maximum: most}
		}
	}
	return nil
}

// readLinkSpeed reads a pair of files such as "16.0 GT/s PCIe" and "8". For what it does not know, the kernel
// gives "Unknown" and a width of 0, 63 or 255.
func readLinkSpeed(fsys fs.FS, prefix string) (speed LinkSpeed, known bool) {
	number, _, found := strings.Cut(hostfs.Optional(fsys, prefix+"_link_speed"), " GT/s")
	if !found {
		return speed, false
	}
	speed.GTs, _ = strconv.ParseFloat(number, 64)
	speed.Lanes, _ = strconv.Atoi(hostfs.Optional(fsys, prefix+"_link_width"))
	return speed, speed.GTs > 0 && speed.GTs < 1e6 && speed.Lanes > 0 && speed.Lanes <= 32
}
