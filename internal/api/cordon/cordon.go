// Package cordon keeps the devices that an administrator has taken out of service in their Node's annotations.
//
// Each cordon is an annotation of its own, whose value is the reason as plain text. So there is no format
// to damage, two people who cordon at once cannot undo each other's work, and kubectl annotate does the same.
package cordon

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/output/natural"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

const (
	// NodeAnnotation cordons every device of the node, including those that appear later.
	NodeAnnotation = "fabricwire.io/cordon"
	// DevicePrefix and a device's name make the annotation that cordons it.
	DevicePrefix = "cordon.fabricwire.io/"
	// MaxReason is the length of a reason in bytes. All of a Node's annotations must fit into 256 KiB.
	MaxReason = 512
)

// Set is the cordons of one node, with their reasons. The zero value has none.
type Set struct {
	// Node is the reason for which the whole node is cordoned, or "" if it is not.
	Node string
	// Devices has the reason for each device that is cordoned by name.
	Devices map[string]string
}

// Of reads a Node's annotations. Each reason is one printable line of at most MaxReason bytes, and is never empty.
func Of(annotations map[string]string) Set {
	var s Set
	for key, value := range annotations {
		if key == NodeAnnotation {
			s.Node = shown(value)
		}
		if name, found := strings.CutPrefix(key, DevicePrefix); found {
			if s.Devices == nil {
				s.Devices = map[string]string{}
			}
			s.Devices[name] = shown(value)
		}
	}
	return s
}

// shown also copes with a reason that somebody wrote by hand.
func shown(reason string) string { return cmp.Or(text.Clip(reason, MaxReason), "no reason given") }

// Reason says why a device is cordoned, or is "" if it is not.
func (s Set) Reason(device string) string { return cmp.Or(s.Devices[device], s.Node) }

// Empty reports whether nothing is cordoned.
func (s Set) Empty() bool { return s.Node == "" && len(s.Devices) == 0 }

// Equal reports whether both have the same cordons for the same reasons.
func (s Set) Equal(other Set) bool {
	return s.Node == other.Node && maps.Equal(s.Devices, other.Devices)
}

// Names lists the devices that are cordoned by name.
func (s Set) Names() []string { return slices.SortedFunc(maps.Keys(s.Devices), natural.Compare) }

// Strays lists the cordons that have no effect, because the node has no device of that name.
func (s Set) Strays(devices []string) []string {
	return slices.DeleteFunc(s.Names(), func(name string) bool { return slices.Contains(devices, name) })
}
