package readiness

import (
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"github.com/fabricwire/fabricwire/internal/api"
)

// TaintRule is what matters of a DeviceTaintRule. The scheduler applies it to devices, but no slice shows it.
type TaintRule struct {
	// Name is empty for a rule that keeps no claim off the driver's devices.
	Name string
	// Node and Device are empty if the rule selects all.
	Node, Device string
	Taint        resourceapi.DeviceTaint
}

// TaintRuleOf reduces a DeviceTaintRule. One without a selector selects nothing.
func (d Driver) TaintRuleOf(rule *resourceapi.DeviceTaintRule) TaintRule {
	selector := rule.Spec.DeviceSelector
	if selector == nil || ptr.Deref(selector.Driver, d.Name) != d.Name || !api.KeepsClaimsOff(rule.Spec.Taint) {
		return TaintRule{}
	}
	// A pool has its node's name.
	return TaintRule{Name: rule.Name, Node: ptr.Deref(selector.Pool, ""), Device: ptr.Deref(selector.Device, ""), Taint: rule.Spec.Taint}
}

// Selects reports whether the rule taints a device of a node.
func (r TaintRule) Selects(node, device string) bool {
	return r.Name != "" && (r.Node == "" || r.Node == node) && (r.Device == "" || r.Device == device)
}

// ruledOut returns the node's cards that have no fault but a rule's taint, each under the first such rule by name.
func (f Facts) ruledOut() (cards []Fault) {
	if len(f.TaintRules) == 0 {
		return nil
	}
	pool, _ := api.NewestPool(f.Node.UID, f.Slices, func(s Slice) api.Origin { return s.Origin })
	for _, s := range pool {
		for _, card := range s.HealthyNames {
			var names []string
			for _, rule := range f.TaintRules {
				if rule.Selects(f.Node.Name, card.Value()) {
					names = append(names, rule.Name)
				}
			}
			if len(names) > 0 {
				cards = append(cards, Fault{card.Value(), "DeviceTaintRule " + slices.Min(names)})
			}
		}
	}
	return cards
}

// withRules takes the cards that rules taint out of a verdict on the node's own state.
func (v Verdict) withRules(tainted []Fault) Verdict {
	if len(tainted) == 0 {
		return v
	}
	v.Healthy -= len(tainted)
	if v.Cause != "" {
		v.Cause += "; "
	}
	v.Cause += "tainted by " + describe(tainted)
	const fix = "delete the DeviceTaintRule once its devices may be used again"
	switch {
	case v.Ready && v.Healthy < v.Expected:
		v.Ready, v.Reason, v.Fix = false, DevicesTainted, fix
	case v.Fix == "":
		v.Fix = fix
	}
	return v
}
