// Package taintrule reads DeviceTaintRules, with which an administrator takes devices out of service.
package taintrule

import (
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"github.com/fabricwire/fabricwire/internal/api"
)

// Rule is what matters of a DeviceTaintRule. The scheduler applies it to devices, but no slice shows it.
type Rule struct {
	// Name is empty for a rule that keeps no claim off the driver's devices.
	Name string
	// Node and Device are empty if the rule selects all.
	Node, Device string
	Taint        resourceapi.DeviceTaint
}

// Of reduces a DeviceTaintRule to what it means for a driver. One without a selector selects nothing.
func Of(driver string, rule *resourceapi.DeviceTaintRule) Rule {
	selector := rule.Spec.DeviceSelector
	if selector == nil || ptr.Deref(selector.Driver, driver) != driver || !api.KeepsClaimsOff(rule.Spec.Taint) {
		return Rule{}
	}
	// A pool has its node's name.
	return Rule{Name: rule.Name, Node: ptr.Deref(selector.Pool, ""), Device: ptr.Deref(selector.Device, ""), Taint: rule.Spec.Taint}
}

// Selects reports whether the rule taints a device of a node.
func (r Rule) Selects(node, device string) bool {
	return r.Name != "" && (r.Node == "" || r.Node == node) && (r.Device == "" || r.Device == device)
}

// Blame names the first rule, by name, that taints a device of a node. It is empty if none does.
func Blame(rules []Rule, node, device string) string {
	var names []string
	for _, rule := range rules {
		if rule.Selects(node, device) {
			names = append(names, rule.Name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return "DeviceTaintRule " + slices.Min(names)
}
