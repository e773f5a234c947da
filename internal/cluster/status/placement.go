package status

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
)

// Obstacle is what keeps a pod off some nodes.
type Obstacle struct {
	Nodes []string `json:"nodes"`
	Cause string   `json:"cause"`
	// Detail is of the first node: its fault, or the claims or pods that hold its devices.
	Detail   string `json:"detail,omitempty"`
	distance distance
}

// distance orders obstacles: the nodes that come nearest to taking the pod first.
type distance int

const (
	enough distance = iota
	closed
	// otherKind is a node that could take the pod once its holders of the other kind have ended.
	otherKind
	short
	excluded
)

// placement tries a pod on every node or, if it has one, on its own.
type placement struct {
	pod      *corev1.Pod
	inv      *inventory
	affinity nodeaffinity.RequiredNodeAffinity
	// wants puts the demands in words.
	wants      []string
	demands    []demand
	resources  []resourceDemand
	attributes []resourceapi.FullyQualifiedName
	// pinned gives the node of each claim that is already allocated.
	pinned map[string]string

	unselected map[string]bool
	slices     map[string][]sliceEntries
	obstacles  []Obstacle
	byCause    map[string]int
}

// resourceDemand is a limit. Its request has a class only if a DeviceClass serves the resource through DRA.
type resourceDemand struct {
	name    string
	request request
}

type sliceEntries struct {
	origin  api.Origin
	entries []entry
}

func newPlacement(pod *corev1.Pod, inv *inventory) *placement {
	return &placement{
		pod: pod, inv: inv, affinity: nodeaffinity.GetRequiredNodeAffinity(pod),
		pinned: map[string]string{}, unselected: map[string]bool{}, byCause: map[string]int{},
		slices: map[string][]sliceEntries{},
	}
}

func (p *placement) want(d demand) {
	if len(d.requests) == 0 {
		return
	}
	p.demands, p.wants = append(p.demands, d), append(p.wants, d.String())
	for _, c := range d.constraints {
		if c.MatchAttribute != nil {
			p.attributes = append(p.attributes, *c.MatchAttribute)
		}
	}
}

// wantResources adds the pod's limits.
func (p *placement) wantResources() {
	requests := resourcehelper.PodRequests(p.pod, resourcehelper.PodResourcesOptions{})
	for _, name := range slices.Sorted(maps.Keys(p.inv.resources)) {
		quantity := requests[corev1.ResourceName(name)]
		if quantity.IsZero() {
			continue
		}
		r := request{count: int(quantity.Value()), filter: filterOf(p.inv.resources[name].Name)}
		for _, className := range slices.Sorted(maps.Keys(p.inv.classes)) {
			class := p.inv.classes[className]
			ours, filter, _ := readClass(class, p.inv.sources.Driver.Name)
			if ours && ptr.Deref(class.Spec.ExtendedResourceName, "") == name {
				r.class, r.filter = class.Name, filter
			}
		}
		p.resources = append(p.resources, resourceDemand{name, r})
		p.wants = append(p.wants, fmt.Sprintf("it wants %d of %s", r.count, name))
	}
}

func (p *placement) pin(claim *resourceapi.ResourceClaim) {
	for _, result := range claim.Status.Allocation.Devices.Results {
		if result.Driver == p.inv.sources.Driver.Name {
			p.pinned[claim.Name] = result.Pool
			p.wants = append(p.wants, "claim "+claim.Name+" is already allocated on node "+result.Pool)
			return
		}
	}
}

// placementOn returns nil if the node has no bearing on the pod.
func (q *podQuestion) placementOn(node string) *placement {
	if own := q.pod.Spec.NodeName; own != "" && own != node {
		return nil
	}
	return q.placement
}

func (q *podQuestion) seeNode(node *corev1.Node) {
	if p := q.placementOn(node.Name); p != nil {
		matches, _ := p.affinity.Match(node) // the scheduler too takes an invalid term as no match
		p.unselected[node.Name] = !matches
	}
}

func (q *podQuestion) seeSlice(node string, slice *resourceapi.ResourceSlice) {
	p := q.placementOn(node)
	if p == nil {
		return
	}
	seen := sliceEntries{origin: api.OriginOf(slice), entries: make([]entry, len(slice.Spec.Devices))}
	for i, d := range slice.Spec.Devices {
		seen.entries[i] = entryOf(d, q.Driver.Name, p.attributes)
	}
	p.slices[node] = append(p.slices[node], seen)
}

// needsPodsOf reports whether limits may hold any of the node's devices, accelerators included, that bear on the pod.
func (q *podQuestion) needsPodsOf(node readiness.NodeSummary) bool {
	p := q.placementOn(node.Name)
	if p == nil {
		return false
	}
	s := p.stockOf(node)
	return node.Name == q.pod.Spec.NodeName || s.leftOut(cardFilter{}) > 0 ||
		slices.ContainsFunc(s.entries, func(e entry) bool { return e.ServesLimits })
}

func (p *placement) stockOf(node readiness.NodeSummary) stock {
	facts := p.inv.facts(node)
	rule := facts.Rule()
	pool, _ := api.NewestPool(node.UID, p.slices[node.Name], func(s sliceEntries) api.Origin { return s.origin })
	s := stock{
		offers: p.inv.offers[node.Name], promised: map[string]int{}, hasSlices: len(pool) > 0,
		claims: p.inv.claims[node.Name], seesClaims: p.inv.claims != nil,
		limits: p.inv.limits[node.Name], seesLimits: p.inv.limits != nil,
		node: node.Name, taintRules: facts.TaintRules,
		mode:       rule.On(node.ModeLabel),
		pluginAway: len(facts.Plugins) > 0 && !slices.ContainsFunc(facts.Plugins, func(p readiness.Plugin) bool { return p.Ready }),
	}
	s.pinned = rule.ByLabel && s.mode == node.ModeLabel
	for _, slice := range pool {
		s.entries = append(s.entries, slice.entries...)
	}
	return s
}

// consider files a node under its obstacle.
func (q *podQuestion) consider(node readiness.NodeSummary, row Row) {
	p := q.placementOn(node.Name)
	if p == nil {
		return
	}
	var o Obstacle
	switch s := p.stockOf(node); {
	case q.pod.Spec.NodeName == "":
		o = p.obstacle(node, row, s)
	case q.result.Refused:
		o = p.shortage(s)
		o.Cause = cmp.Or(o.Cause, "has enough free devices now")
	case len(s.limits) > 0:
		// The node has refused the pod's claim, as it does when a limit has won the race for its cards.
		o = s.servesLimits(cardFilter{})
	default:
		return
	}
	i, known := p.byCause[o.Cause]
	if !known {
		i, p.byCause[o.Cause] = len(p.obstacles), len(p.obstacles)
		p.obstacles = append(p.obstacles, o)
	}
	p.obstacles[i].Nodes = append(p.obstacles[i].Nodes, node.Name)
}

func (p *placement) obstacle(node readiness.NodeSummary, row Row, s stock) Obstacle {
	for _, claim := range slices.Sorted(maps.Keys(p.pinned)) {
		if p.pinned[claim] != node.Name {
			return Obstacle{Cause: "is not where claim " + claim + " is allocated", distance: excluded}
		}
	}
	taint, tainted := readiness.Untolerated(node.Taints, p.pod.Spec.Tolerations)
	switch {
	case p.unselected[node.Name]:
		return Obstacle{Cause: "does not match the pod's node selector or affinity", distance: excluded}
	case row.State == NoDevices && len(s.entries) == 0 && !s.hasCapacity():
		return Obstacle{Cause: "has no devices", distance: excluded}
	case tainted && readiness.IsGate(taint):
		return Obstacle{Cause: "is closed by the taint " + api.GateTaint + " (" + row.Reason + ")", Detail: row.Cause, distance: closed}
	case tainted:
		return Obstacle{Cause: "has the taint " + taint.ToString() + ", which the pod does not tolerate", distance: closed}
	}
	o := p.shortage(s)
	switch {
	case row.Healthy == 0 && row.Reason == readiness.DevicesCordoned && o.Cause != "":
		return Obstacle{Cause: "has only cordoned devices", Detail: row.Cause, distance: short}
	// A claim may tolerate a rule's taint or a cordon's.
	case row.Healthy == 0 && row.State == NotReady && row.Reason != readiness.DevicesTainted && row.Reason != readiness.DevicesCordoned &&
		(o.distance != otherKind || o.Detail == ""):
		return Obstacle{Cause: "has no healthy device (" + row.Reason + ")", Detail: row.Cause, distance: short}
	case o.Cause == "":
		return Obstacle{Cause: "has enough free devices, so look at the claim's selectors, other drivers' devices, CPU and memory", distance: enough}
	}
	if o.Detail != "" && !node.Cordons.Empty() {
		o.Detail += "; " + readiness.DescribeCordons(node.Cordons)
	}
	o.Detail = cmp.Or(o.Detail, row.Cause)
	return o
}

// shortage returns the first of the pod's demands that the node cannot meet.
func (p *placement) shortage(s stock) Obstacle {
	for _, d := range p.demands {
		if o := s.shortage(d); o.Cause != "" {
			return o
		}
	}
	for _, r := range p.resources {
		if o := s.lacksResource(r); o.Cause != "" {
			return o
		}
	}
	return Obstacle{}
}
