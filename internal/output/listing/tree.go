package listing

import (
	"cmp"
	"io"
	"slices"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/output/terminal"
)

type branch struct {
	label    terminal.Span
	children []*branch
}

// Tree prints devices and accelerators under their PCIe roots and switches.
func Tree(w io.Writer, s device.Snapshot) error {
	type leaf struct {
		device.PCI
		label terminal.Span
	}
	var leaves []leaf
	for _, d := range s.Devices {
		leaves = append(leaves, leaf{d.PCI, terminal.Text("%s  %s  %s", cmp.Or(d.Address, d.Name), d.Type, cmp.Or(d.IBName, d.Nodes[0].Path))})
	}
	for _, a := range s.Accelerators {
		leaves = append(leaves, leaf{a.PCI, terminal.Text("%s  %s  %s:%s", a.Address, a.Kind, a.VendorID, a.DeviceID)})
	}
	for _, d := range s.Skipped {
		leaves = append(leaves, leaf{d.PCI, styleOf(d).Of(cmp.Or(d.Address, d.Name) + "  skipped: " + d.Reason)})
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
		parent := top.child(terminal.Heading.Of(root))
		if l.Switch != "" {
			parent = parent.child(terminal.Text("switch %s", l.Switch))
		}
		parent.children = append(parent.children, &branch{label: l.label})
	}
	page := terminal.NewPage(w)
	if len(s.Devices) == 0 {
		page.Linef(noDevices)
	}
	for _, root := range top.children {
		root.print(page, "", "")
	}
	return page.Flush()
}

// child finds or adds a branch. Leaves come sorted, so it is the last if it exists.
func (b *branch) child(label terminal.Span) *branch {
	if n := len(b.children); n == 0 || b.children[n-1].label != label {
		b.children = append(b.children, &branch{label: label})
	}
	return b.children[len(b.children)-1]
}

func (b *branch) print(page *terminal.Page, first, rest string) {
	page.Line(terminal.Normal.Of(first), b.label)
	for i, child := range b.children {
		if i < len(b.children)-1 {
			child.print(page, rest+"├─ ", rest+"│  ")
		} else {
			child.print(page, rest+"└─ ", rest+"   ")
		}
	}
}
