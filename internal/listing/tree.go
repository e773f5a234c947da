package listing

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/text"
)

type branch struct {
	label    string
	children []*branch
}

// Tree prints devices and accelerators under their PCIe roots and switches.
func Tree(w io.Writer, s device.Snapshot) error {
	type leaf struct {
		device.PCI
		label string
	}
	var leaves []leaf
	for _, d := range s.Devices {
		leaves = append(leaves, leaf{d.PCI, fmt.Sprintf("%s  %s  %s", cmp.Or(d.Address, d.Name), d.Type, cmp.Or(d.IBName, d.Nodes[0].Path))})
	}
	for _, a := range s.Accelerators {
		leaves = append(leaves, leaf{a.PCI, fmt.Sprintf("%s  %s  %s:%s", a.Address, a.Kind, a.VendorID, a.DeviceID)})
	}
	for _, d := range s.Skipped {
		leaves = append(leaves, leaf{d.PCI, fmt.Sprintf("%s  skipped: %s", cmp.Or(d.Address, d.Name), d.Reason)})
	}
	slices.SortStableFunc(leaves, func(a, b leaf) int {
		return cmp.Or(cmp.Compare(a.Root, b.Root), cmp.Compare(a.Address, b.Address))
	})

	var top branch
	for _, l := range leaves {
		root := cmp.Or(l.Root, "no PCIe root")
		if l.NUMANode != nil {
			root += " (NUMA " + numa(l.PCI) + ")"
		}
		parent := top.child(root)
		if l.Switch != "" {
			parent = parent.child("switch " + l.Switch)
		}
		parent.children = append(parent.children, &branch{label: l.label})
	}
	var out strings.Builder
	if len(s.Devices) == 0 {
		out.WriteString("No RDMA devices found.\n")
	}
	for _, root := range top.children {
		root.print(&out, "", "")
	}
	_, err := io.WriteString(w, out.String())
	return err
}

// child finds or adds a branch. Leaves come sorted, so it is the last if it exists.
func (b *branch) child(label string) *branch {
	if n := len(b.children); n == 0 || b.children[n-1].label != label {
		b.children = append(b.children, &branch{label: label})
	}
	return b.children[len(b.children)-1]
}

func (b *branch) print(out *strings.Builder, first, rest string) {
	out.WriteString(first + text.Plain(b.label) + "\n")
	for i, child := range b.children {
		if i < len(b.children)-1 {
			child.print(out, rest+"├─ ", rest+"│  ")
		} else {
			child.print(out, rest+"└─ ", rest+"   ")
		}
	}
}
