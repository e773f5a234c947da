package readiness

import (
	"time"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/taintrule"
)

// TaintRules selects all DeviceTaintRules.
func (s Sources) TaintRules() Source[*resourceapi.DeviceTaintRule] {
	rules := taintrule.Source{Client: s.Client, Recheck: time.Minute}
	return Source[*resourceapi.DeviceTaintRule]{what: "DeviceTaintRules", list: rules.List, watch: rules.Watch}
}

// TaintRuleOf reduces a DeviceTaintRule.
func (d Driver) TaintRuleOf(rule *resourceapi.DeviceTaintRule) taintrule.Rule {
	return taintrule.Of(d.Name, rule)
}

// ruledOut returns the node's cards that have no fault or cordon, but a rule's taint, each under the first such rule by name.
func (f Facts) ruledOut() (cards []Fault) {
	if len(f.TaintRules) == 0 {
		return nil
	}
	pool, _ := api.NewestPool(f.Node.UID, f.Slices, func(s Slice) api.Origin { return s.Origin })
	for _, s := range pool {
		for _, card := range s.HealthyNames {
			if rule := taintrule.Blame(f.TaintRules, f.Node.Name, card.Value()); rule != "" && !s.isCordoned(f.Node, card.Value()) {
				cards = append(cards, Fault{card.Value(), rule})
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
	return v.without(len(tainted), DevicesTainted, "tainted by "+describe(tainted), "delete the DeviceTaintRule once its devices may be used again")
}
