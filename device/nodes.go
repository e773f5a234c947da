package device

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

const (
	uverbsClass = "sys/class/infiniband_verbs"
	madClass    = "sys/class/infiniband_mad"
	nodeDir     = "/dev/infiniband"
)

// issm nodes are left out: whoever opens one becomes the subnet manager.
var nodeName = regexp.MustCompile(`^(uverbs|umad)[0-9]+$`)

// nodeIndex gives the names of each verbs device's nodes.
type nodeIndex struct{ uverbs, umad map[string][]string }

func (h *Host) indexNodes() nodeIndex {
	return nodeIndex{uverbs: h.indexClass(uverbsClass), umad: h.indexClass(madClass)}
}

// indexClass leaves out the nodes that it cannot read. Their devices are then skipped for having no node.
func (h *Host) indexClass(class string) map[string][]string {
	index := map[string][]string{}
	names, _ := hostfs.List(h.fsys, class)
	for _, name := range names {
		if nodeName.MatchString(name) {
			owner := hostfs.Optional(h.fsys, path.Join(class, name, "ibdev"))
			index[owner] = append(index[owner], name)
		}
	}
	return index
}

func (h *Host) attachNodes(d *Device, index nodeIndex) *fault {
	names := index.uverbs[d.IBName]
	if len(names) == 0 {
		return faultf(UverbsMissing, "no entry of /%s belongs to it, so it is being removed or the ib_uverbs module is not loaded", uverbsClass)
	}
	node, failure := h.readNode(uverbsClass, names[0])
	if failure != nil {
		return failure
	}
	d.Nodes = []Node{node}
	for _, name := range index.umad[d.IBName] {
		if node, failure := h.readNode(madClass, name); failure == nil {
			d.UMADNodes = append(d.UMADNodes, node)
		}
	}
	return nil
}

func (h *Host) readRDMACM() *Node {
	node, failure := h.readNode("sys/class/misc", "rdma_cm")
	if failure != nil {
		return nil
	}
	return &node
}

// readNode takes the numbers from sysfs, since majors and minors can be dynamic.
func (h *Host) readNode(class, name string) (Node, *fault) {
	return h.readNodeFrom(h.fsys, class, name)
}

func (h *Host) readNodeFrom(fsys fs.FS, class, name string) (Node, *fault) {
	node := Node{Path: path.Join(nodeDir, name)}
	if class == neuronClass {
		node.Path = "/dev/" + name
	}
	file := path.Join(class, name, "dev")
	numbers, err := hostfs.Attribute(fsys, file)
	if err != nil {
		return node, faultf(Unreadable, "%v", err)
	}
	if node.Major, node.Minor, err = parseNumbers(numbers); err != nil {
		return node, faultf(Unreadable, "/%s: %v", file, err)
	}
	return node, h.checkNode(node)
}

func parseNumbers(s string) (major, minor uint32, err error) {
	left, right, _ := strings.Cut(s, ":")
	a, errA := strconv.ParseUint(left, 10, 12)
	b, errB := strconv.ParseUint(right, 10, 20)
	if errA != nil || errB != nil || a == 0 {
		return 0, 0, fmt.Errorf("%.40q is not major:minor", s)
	}
	return uint32(a), uint32(b), nil
}

// checkNode compares the host's /dev with what sysfs says. A root with no dev
// directory at all is judged on sysfs alone.
func (h *Host) checkNode(want Node) *fault {
	name := want.Path[1:]
	info, err := fs.Lstat(h.fsys, name)
	if errors.Is(err, fs.ErrNotExist) {
		if _, err := fs.Lstat(h.fsys, "dev"); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return faultf(NodeMissing, "%s does not exist", want.Path)
	}
	if err != nil {
		return faultf(Unreadable, "%v", err)
	}
	got := want
	stat, hasNumbers := info.Sys().(*syscall.Stat_t)
	switch {
	case info.Mode()&fs.ModeCharDevice != 0 && hasNumbers:
		got.Major, got.Minor = unix.Major(stat.Rdev), unix.Minor(stat.Rdev)
	case info.Mode().IsRegular() && !h.live:
		if major, minor, err := parseNumbers(hostfs.Optional(h.fsys, name)); err == nil {
			got.Major, got.Minor = major, minor
		}
	default:
		return faultf(NodeMismatch, "%s is not a character device", want.Path)
	}
	if got != want {
		return faultf(NodeMismatch, "%s is %d:%d, but the kernel says %d:%d", want.Path, got.Major, got.Minor, want.Major, want.Minor)
	}
	return nil
}

// owns reports whether node is still what the kernel gives to that verbs device.
func (h *Host) owns(ibName, class string, node Node) bool {
	name := path.Base(node.Path)
	fsys, done := hostfs.Within(h.fsys, path.Join(class, name))
	defer done()
	now, failure := h.readNodeFrom(fsys, class, name)
	return failure == nil && now == node && hostfs.Optional(fsys, path.Join(class, name, "ibdev")) == ibName
}
