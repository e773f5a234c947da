package status

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"

	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// Obstacle is what keeps a pod off some nodes.
type Obstacle struct {
	Nodes []string `json:"nodes"`
	Cause string   `json:"cause"`
	// Detail is of the first node: its fault, or the claims that hold its devices.
	Detail   string `json:"detail,omitempty"`
	distance distance
}

// distance orders obstacles: the nodes that come nearest to taking the pod first.
type distance int

const (
	enough distance = iota
	closed
	short
	excluded
)

// placement tries a pod on every node.
type placement struct {
	pod      *corev1.Pod
	driver   string
	affinity nodeaffinity.RequiredNodeAffinity
	// wants puts the demands in words.
	wants      []string
	demands    []demand
	resources  []resourceDemand
	attributes []resourceapi.FullyQualifiedName
	// pinned gives the node of each claim that is already allocated.
	pinned map[string]string

	unselected map[string]bool
	pools      map[string]generation
	obstacles  []Obstacle
	byCause    map[string]int
}

// resourceDemand is for an extended resource, which a DRA node serves through a class.
type resourceDemand struct {
	name    string
	request request
}

type generation struct {
	number  int64
	devices []device
}

func newPlacement(pod *corev1.Pod, driver string) *placement {
	return &placement{
		pod: pod, driver: driver, affinity: nodeaffinity.GetRequiredNodeAffinity(pod),
		pinned: map[string]string{}, unselected: map[string]bool{}, pools: map[string]generation{}, byCause: map[string]int{},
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

func (p *placement) wantResource(name string, count int, classes map[string]*resourceapi.DeviceClass) {
	r := request{count: count}
	for _, className := range slices.Sorted(maps.Keys(classes)) {
		class := classes[className]
		if ours, filter, _ := readClass(class, p.driver); ours && ptr.Deref(class.Spec.ExtendedResourceName, "") == name {
			r.class, r.filter = class.Name, filter
		}
	}
	p.resources, p.wants = append(p.resources, resourceDemand{name, r}), append(p.wants, fmt.Sprintf("it wants %d of %s", count, name))
}

func (p *placement) pin(claim *resourceapi.ResourceClaim) {
	for _, result := range claim.Status.Allocation.Devices.Results {
		if result.Driver == p.driver {
			p.pinned[claim.Name] = result.Pool
			p.wants = append(p.wants, "claim "+claim.Name+" is already allocated on node "+result.Pool)
			return
		}
	}
}

func (q *podQuestion) seeNode(node *corev1.Node) {
	if p := q.placement; p != nil {
		matches, _ := p.affinity.Match(node) // the scheduler too takes an invalid term as no match
		p.unselected[node.Name] = !matches
	}
}

func (q *podQuestion) seeSlice(node string, slice *resourceapi.ResourceSlice) {
	p := q.placement
	if p == nil || slice.Spec.Pool.Generation < p.pools[node].number {
		return
	}
	pool := p.pools[node]
	if slice.Spec.Pool.Generation > pool.number {
		pool = generation{number: slice.Spec.Pool.Generation}
	}
	for _, d := range slice.Spec.Devices {
		pool.devices = append(pool.devices, deviceOf(d, p.driver, p.attributes))
	}
	p.pools[node] = pool
}

// consider files a node under its obstacle.
func (q *podQuestion) consider(node readiness.Node, row Node, holders holdings) {
	p := q.placement
	if p == nil {
		return
	}
	o := p.obstacle(node, row, holders)
	i, known := p.byCause[o.Cause]
	if !known {
		i, p.byCause[o.Cause] = len(p.obstacles), len(p.obstacles)
		p.obstacles = append(p.obstacles, o)
	}
	p.obstacles[i].Nodes = append(p.obstacles[i].Nodes, node.Name)
}

func (p *placement) obstacle(node readiness.Node, row Node, holders holdings) Obstacle {
	for _, claim := range slices.Sorted(maps.Keys(p.pinned)) {
		if p.pinned[claim] != node.Name {
			return Obstacle{Cause: "is not where claim " + claim + " is allocated", distance: excluded}
		}
	}
	taint, tainted := readiness.Untolerated(node.Taints, p.pod.Spec.Tolerations)
	switch {
	case p.unselected[node.Name]:
		return Obstacle{Cause: "does not match the pod's node selector or affinity", distance: excluded}
	case row.State == NoDevices:
		return Obstacle{Cause: "has no devices", distance: excluded}
	case tainted && readiness.IsGate(taint):
		return Obstacle{Cause: "is closed by the taint " + readiness.TaintKey + " (" + row.Reason + ")", Detail: row.Cause, distance: closed}
	case tainted:
		return Obstacle{Cause: "has the taint " + taint.ToString() + ", which the pod does not tolerate", distance: closed}
	case row.Healthy == 0 && row.State == NotReady:
		return Obstacle{Cause: "has no healthy device (" + row.Reason + ")", Detail: row.Cause, distance: short}
	}
	cause, claims := p.shortage(row, stock{p.pools[node.Name].devices, holders, map[string]int{}})
	switch {
	case cause == "":
		return Obstacle{Cause: "has enough free devices, so look at the claim's selectors, other drivers' devices, CPU and memory", distance: enough}
	case len(claims) > 0:
		return Obstacle{Cause: cause, Detail: "held by " + text.Some(claims, 3), distance: short}
	}
	return Obstacle{Cause: cause, Detail: row.Cause, distance: short}
}

func (p *placement) shortage(row Node, s stock) (cause string, holders []string) {
	if row.API == readiness.DevicePlugin && len(p.demands) > 0 {
		return "serves the device plugin API, which cannot meet a claim", nil
	}
	for _, d := range p.demands {
		if cause, holders := s.shortage(d); cause != "" {
			return cause, holders
		}
	}
	for _, r := range p.resources {
		free := max(row.Healthy-ptr.Deref(row.Allocated, 0), 0)
		switch {
		case row.API == readiness.DevicePlugin && free < r.request.count:
			return fmt.Sprintf("has %d free of the %d needed", free, r.request.count), nil
		case row.API == readiness.DevicePlugin:
		case r.request.class == "":
			return "serves claims, and no DeviceClass has the extendedResourceName " + r.name, nil
		default:
			if cause, holders := s.lacks(r.request, true); cause != "" {
				return cause, holders
			}
		}
	}
	return "", nil
}
