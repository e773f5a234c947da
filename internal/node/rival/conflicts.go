package rival

import (
	"fmt"
	"slices"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// Code is that of the findings, and of a withheld device's state.
const Code = "second-allocator"

// Conflicts are the reasons not to offer devices.
type Conflicts struct {
	Rivals  []Rival
	Holders []Holder
	// Unknown says why rivals cannot be ruled out, or is empty.
	Unknown string
	// Unread says why the kubelet's checkpoint is left out of account, or is empty.
	Unread string
}

// Add returns c with what the kubelet said. A plugin that is known by its socket
// is not named twice.
func (c Conflicts) Add(asked Conflicts) Conflicts {
	for _, r := range asked.Rivals {
		same := func(known Rival) bool {
			return known.Driver == "" && known.Socket != "" && slices.ContainsFunc(r.Classes, known.serves)
		}
		if !slices.ContainsFunc(c.Rivals, same) {
			c.Rivals = append(slices.Clip(c.Rivals), r)
		}
	}
	c.Holders, c.Unread = slices.Concat(c.Holders, asked.Holders), asked.Unread
	return c
}

// None reports whether nothing stands in the way.
func (c Conflicts) None() bool { return len(c.Rivals)+len(c.Holders) == 0 && c.Unknown == "" }

// Contested reports whether a rival may be offering the class under that resource name now.
// The name is certain only for a rival that the kubelet told of.
func (c Conflicts) Contested(class api.Class, resource string) bool {
	return c.Unknown != "" || slices.ContainsFunc(c.Rivals, func(r Rival) bool {
		return r.serves(class) && (r.Socket != "" || r.Resource == resource)
	})
}

// Offers reports whether a rival is known to offer a resource of that name.
func (c Conflicts) Offers(resource string) bool {
	return slices.ContainsFunc(c.Rivals, func(r Rival) bool { return r.Resource == resource })
}

// Unlisted reports whether some holder shows only in the kubelet's checkpoint. That keeps a pod that
// has ended until the kubelet next writes it, which it does whenever a device plugin lists its devices.
func (c Conflicts) Unlisted() bool { return slices.ContainsFunc(c.Holders, Holder.Unlisted) }

// Unlisted reports whether the pod is known only by its UID.
func (h Holder) Unlisted() bool { return h.Pod == "" }

// Registers reports whether a device plugin that is known by its socket offers a resource of that name.
func (c Conflicts) Registers(resource string) bool {
	return slices.ContainsFunc(c.Rivals, func(r Rival) bool { return r.Socket != "" && r.Resource == resource })
}

// Under returns the conflicts that go by a DRA driver's name.
func (c Conflicts) Under(driver string) Conflicts {
	c.Rivals = slices.DeleteFunc(slices.Clone(c.Rivals), func(r Rival) bool { return r.Driver != driver })
	c.Holders = slices.DeleteFunc(slices.Clone(c.Holders), func(h Holder) bool { return h.Driver != driver })
	return c
}

// Reason returns why a device must not be handed out, or "".
func (c Conflicts) Reason(d device.Device) string {
	class := api.ClassOf(d.Type)
	for _, r := range c.Rivals {
		if r.serves(class) || slices.Contains(r.Devices, d.Name) {
			return r.String()
		}
	}
	for _, h := range c.Holders {
		if h.Class == class || slices.Contains(h.Devices, d.Name) {
			return h.String()
		}
	}
	return c.Unknown
}

// Findings describes the conflicts that touch the host's devices. AWS's plugins
// also run on nodes that have nothing for them, or nothing of ours.
func (c Conflicts) Findings(host device.Snapshot) []finding.Finding {
	var findings []finding.Finding
	add := func(one Conflicts, message, fix string) {
		n := 0
		for _, d := range host.Devices {
			if one.Reason(d) != "" {
				n++
			}
		}
		if n > 0 {
			findings = append(findings, finding.New(finding.Error, Code, "%s, so fabricwire withholds %s", message, text.Count(n, "device")).WithFix(fix))
		}
	}
	for _, r := range c.Rivals {
		add(Conflicts{Rivals: []Rival{r}}, r.String(), "Keep one of the two off this node, with a node selector or by uninstalling it. fabricwire takes over by itself.")
	}
	for _, h := range c.Holders {
		add(Conflicts{Holders: []Holder{h}}, h.String(), "Let the pod finish, or delete it. fabricwire then takes over by itself.")
	}
	add(Conflicts{Unknown: c.Unknown}, c.Unknown, "Check that the kubelet runs, and that the driver may use that path.")
	return findings
}

func (r Rival) serves(class api.Class) bool { return slices.Contains(r.Classes, class) }

// String says what the rival does.
func (r Rival) String() string {
	if r.Socket == "" {
		return r.Name + " also hands out this node's devices"
	}
	return fmt.Sprintf("%s also hands out this node's devices (it listens at %s)", r.Name, r.Socket)
}

// String says what the pod holds.
func (h Holder) String() string {
	what, from := text.Some(h.Devices, 4), "the DRA driver "+h.Driver
	if h.Class != "" || len(h.Devices) == 0 {
		what = "devices"
	}
	if h.Driver == "" {
		from = "an earlier device plugin for " + h.Resource
	}
	if h.Unlisted() {
		return fmt.Sprintf("the pod with uid %s still holds %s from %s", h.UID, what, from)
	}
	return fmt.Sprintf("pod %s/%s still holds %s from %s", h.Namespace, h.Pod, what, from)
}
