package verify

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/cordon"
	"github.com/fabricwire/fabricwire/internal/api/taintrule"
	"github.com/fabricwire/fabricwire/internal/verify/report"
	"github.com/fabricwire/fabricwire/internal/verify/tool"
)

const hugePages corev1.ResourceName = corev1.ResourceHugePagesPrefix + "2Mi"

// site is a node's part in a run. It and each of its cards have an empty Verdict while they are still to be tested.
type site struct {
	report.Node
	model  string
	taints []corev1.Taint
	// claims and limits are what its pod asks for.
	claims []entry
	limits map[corev1.ResourceName]int64
	pod    string
	// byLimit is true if a limit asks for cards, and so leaves open which.
	byLimit bool

	// The rest is known once the pod runs.
	cpus   int
	tested []testedCard
	// checkError is the first that fabricwire check finds in the pod.
	checkError string
}

// nodeFacts are what the API server says of a node.
type nodeFacts struct {
	name, zone, model string
	uid               types.UID
	peer, ready       bool
	taints            []corev1.Taint
	cordons           cordon.Set
	// capacity, allocatable and used have only the resources that matter here.
	capacity, allocatable, used map[corev1.ResourceName]int64
	slices                      []sliceFacts
	// claimed says who holds each card that a claim does.
	claimed map[string]string
}

type sliceFacts struct {
	api.Origin
	entries []entry
}

// entry is a card in a ResourceSlice.
type entry struct {
	name, ibName, pool, kind, fault string
	index                           int32
	shares                          int16
	servesLimits                    bool
}

// offer is how the cluster hands out cards.
type offer struct {
	pools   api.Pools
	classes []string
	rules   []taintrule.Rule
}

func (o offer) factsOf(node *corev1.Node) *nodeFacts {
	facts := &nodeFacts{
		name: node.Name, uid: node.UID, zone: node.Labels[corev1.LabelTopologyZone], model: node.Labels[corev1.LabelInstanceTypeStable],
		taints: node.Spec.Taints, cordons: cordon.Of(node.Annotations), claimed: map[string]string{},
		capacity: map[corev1.ResourceName]int64{}, allocatable: map[corev1.ResourceName]int64{}, used: map[corev1.ResourceName]int64{},
		ready: slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}),
	}
	names := []corev1.ResourceName{corev1.ResourcePods, hugePages}
	for _, p := range o.pools {
		names = append(names, corev1.ResourceName(p.Resource))
	}
	for _, name := range names {
		if capacity, allocatable := node.Status.Capacity[name], node.Status.Allocatable[name]; !capacity.IsZero() {
			facts.capacity[name], facts.allocatable[name] = capacity.Value(), allocatable.Value()
		}
	}
	return facts
}

func (o offer) hasCards(facts *nodeFacts) bool {
	return !facts.cordons.Empty() || slices.ContainsFunc(facts.slices, func(s sliceFacts) bool { return len(s.entries) > 0 }) ||
		slices.ContainsFunc(o.pools, func(p api.Pool) bool { return facts.capacity[corev1.ResourceName(p.Resource)] > 0 })
}

func untested(cause report.Cause, message string) report.Outcome {
	return report.Outcome{Verdict: report.NotTested, Cause: cause, Message: message}
}

// site decides which of a node's cards are free, and how to ask for them. A claim can name its cards, so
// limits are used only for a pool that offers none to claims.
func (o offer) site(facts *nodeFacts) *site {
	s := &site{Node: report.Node{Name: facts.name, Zone: facts.zone, Peer: facts.peer}, model: facts.model, taints: facts.taints}
	newest, _ := api.NewestPool(facts.uid, facts.slices, func(s sliceFacts) api.Origin { return s.Origin })
	var entries []entry
	for _, slice := range newest {
		entries = append(entries, slice.entries...)
	}
	heldByLimits := o.askLimits(s, facts, entries)
	s.Cards = make([]report.Card, 0, len(entries))
	for _, e := range entries {
		card := report.Card{Name: e.name, IBName: e.ibName, Pool: e.pool, Rail: int(e.index), Outcome: o.withheld(facts, e, s.limits)}
		if s.Cards = append(s.Cards, card); card.Verdict == "" && !e.servesLimits {
			s.claims = append(s.claims, e)
		}
	}
	// Without device taints, or without claims, these are in no slice.
	for _, name := range facts.cordons.Names() {
		if s.card(name) == nil {
			s.Cards = append(s.Cards, report.Card{Name: name, Rail: report.NoRail, Outcome: untested(report.CauseCordoned, facts.cordons.Reason(name))})
		}
	}

	switch {
	case facts.cordons.Node != "":
		s.skip(untested(report.CauseCordoned, facts.cordons.Node))
	case !facts.ready:
		s.skip(untested(report.CauseUnavailable, "the node is not Ready"))
	case len(s.claims)+len(s.limits) > 0 && facts.used[corev1.ResourcePods] >= facts.allocatable[corev1.ResourcePods]:
		// The scheduler would make room by evicting a pod of lower priority.
		s.skip(untested(report.CauseUnavailable, "the node has no room for another pod"))
	case len(s.claims)+len(s.limits) > 0:
		s.askHugePages(facts)
	case heldByLimits:
		s.skip(untested(report.CauseHeld, "held by pods' limits"))
	case len(s.Cards) > 0:
		s.skip(s.Cards[0].Outcome)
	case o.hasCards(facts):
		s.skip(untested(report.CauseUnhealthy, "the node offers none of its cards; fabricwire status says why"))
	default:
		s.skip(untested(report.CauseUnavailable, "the node has no cards"))
	}
	return s
}

// askLimits reports whether other pods' limits hold any card.
func (o offer) askLimits(s *site, facts *nodeFacts, entries []entry) (held bool) {
	for _, p := range o.pools {
		name := corev1.ResourceName(p.Resource)
		held = held || facts.used[name] > 0
		if slices.ContainsFunc(entries, func(e entry) bool { return e.pool == p.Name && !e.servesLimits && e.fault == "" }) {
			continue
		}
		// The device plugin gives out the least shared cards first, so each share is another card until all have one.
		free := facts.allocatable[name]/int64(p.Shares) - facts.used[name]
		if p.AllCards {
			free = min(facts.allocatable[name], 1) - facts.used[name]
		}
		if free > 0 {
			if s.limits == nil {
				s.limits = map[corev1.ResourceName]int64{}
			}
			s.limits[name], s.byLimit = free, true
		}
	}
	return held
}

// askHugePages takes all that are free. Before 1.19, libfabric cannot be kept from mapping them, and dies where it may not.
func (s *site) askHugePages(facts *nodeFacts) {
	if free := facts.allocatable[hugePages] - facts.used[hugePages]; free > 0 {
		if s.limits == nil {
			s.limits = map[corev1.ResourceName]int64{}
		}
		s.limits[hugePages] = free
	}
}

// withheld returns an empty outcome for a card that the pod may get.
func (o offer) withheld(facts *nodeFacts, e entry, limits map[corev1.ResourceName]int64) report.Outcome {
	own := api.Pool{Name: e.pool}
	if i := slices.IndexFunc(o.pools, func(p api.Pool) bool { return p.Name == e.pool }); i >= 0 {
		own = o.pools[i]
	}
	cordoned := cmp.Or(facts.cordons.Reason(e.name), taintrule.Blame(o.rules, facts.name, e.name))
	switch {
	case cordoned != "":
		return untested(report.CauseCordoned, cordoned)
	case e.fault != "":
		return untested(report.CauseUnhealthy, e.fault)
	case facts.claimed[e.name] != "":
		return untested(report.CauseHeld, facts.claimed[e.name])
	case tool.Steps(device.Type(e.kind)) == nil:
		return untestable(device.Type(e.kind))
	case e.servesLimits && limits[corev1.ResourceName(own.Resource)] == 0:
		return untested(report.CauseHeld, "held by pods' limits")
	case !e.servesLimits && !slices.Contains(o.classes, own.DeviceClass()):
		return untested(report.CauseUnavailable, "its pool has no DeviceClass")
	}
	return report.Outcome{}
}

func untestable(kind device.Type) report.Outcome {
	return untested(report.CauseUnavailable, "no program can test a card of type "+string(kind)+" from a restricted pod")
}

func (s *site) card(name string) *report.Card {
	if i := slices.IndexFunc(s.Cards, func(c report.Card) bool { return c.Name == name }); i >= 0 {
		return &s.Cards[i]
	}
	return nil
}

// skip gives the node, and each card that has no outcome yet, the reason why it is not tested.
func (s *site) skip(why report.Outcome) {
	s.Outcome, s.claims, s.limits = why, nil, nil
	for i := range s.Cards {
		s.Cards[i].Outcome = cmp.Or(s.Cards[i].Outcome, why)
	}
}
