package status

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/taintrule"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// This file counts devices and does not run CEL, whose interpreter would add to
// every node's plugin. So each shortage that it names is real, but a node that
// passes may still fail a selector.

// entry is a published device, with the attributes that the pod's constraints name.
type entry struct {
	api.Published
	taints     []resourceapi.DeviceTaint
	attributes map[resourceapi.FullyQualifiedName]string
}

func entryOf(d resourceapi.Device, driver string, wanted []resourceapi.FullyQualifiedName) entry {
	value := func(name string) string {
		a, found := d.Attributes[resourceapi.QualifiedName(name)]
		if !found {
			a, found = d.Attributes[resourceapi.QualifiedName(strings.TrimPrefix(name, driver+"/"))]
		}
		switch {
		case !found:
			return ""
		case a.IntValue != nil:
			return strconv.FormatInt(*a.IntValue, 10)
		}
		return ptr.Deref(a.StringValue, "other") // values of other types pass as equal
	}
	result := entry{Published: api.PublishedOf(d), taints: d.Taints}
	for _, name := range wanted {
		if result.attributes == nil {
			result.attributes = map[resourceapi.FullyQualifiedName]string{}
		}
		result.attributes[name] = value(string(name))
	}
	return result
}

func (r request) tolerates(taint resourceapi.DeviceTaint) bool {
	return slices.ContainsFunc(r.tolerations, func(t resourceapi.DeviceToleration) bool { return resourceclaim.ToleratesTaint(t, taint) })
}

// keepsOff tells which of the device's taints the request does not tolerate.
func (e entry) keepsOff(r request) (fault, cordoned, limits bool) {
	for _, taint := range e.taints {
		switch {
		case !api.KeepsClaimsOff(taint) || r.tolerates(taint):
		case taint.Key == api.OtherAPITaint:
			limits = true
		case taint.Key == api.CordonTaint:
			cordoned = true
		default:
			fault = true
		}
	}
	return fault, cordoned, limits
}

// stock is one node's devices while a pod's demands are counted against them.
type stock struct {
	node       string
	entries    []entry
	taintRules []taintrule.Rule
	// offers are the node's resources for limits, by name.
	offers map[string]offer
	claims claimHoldings
	limits limitHoldings
	// seesClaims and seesLimits are false if the user may not read those holders.
	seesClaims, seesLimits bool
	// mode is empty if it is not known. pinned is true if the node's label sets it.
	mode                          api.Mode
	pinned, hasSlices, pluginAway bool
	// promised counts, by class, what the pod's earlier requests need.
	promised map[string]int
}

// sorted is a node's devices as one request finds them.
type sorted struct {
	free                           []entry
	unhealthy, cordoned, forLimits int
	// holders has a claim for each device that is held.
	holders []string
	// rules has a DeviceTaintRule for each device that one keeps from the request.
	rules []string
}

// ruleAgainst names a DeviceTaintRule that keeps the device from the request, or returns "".
func (s stock) ruleAgainst(e entry, r request) string {
	for _, rule := range s.taintRules {
		if rule.Selects(s.node, e.Name) && !r.tolerates(rule.Taint) {
			return rule.Name
		}
	}
	return ""
}

func (s stock) sort(r request) sorted {
	found := sorted{forLimits: s.leftOut(r.filter)}
	for _, e := range s.entries {
		holder, held := s.claims[e.Name]
		fault, cordoned, limits := e.keepsOff(r)
		rule := s.ruleAgainst(e, r)
		switch {
		case !r.filter.admits(e.Published):
		case fault:
			found.unhealthy++
		case cordoned:
			found.cordoned++
		case rule != "":
			found.rules = append(found.rules, rule)
		case limits:
			found.forLimits++
		case held && (holder.shares == 0 || holder.shares >= e.Shares) && !r.admin:
			found.holders = append(found.holders, holder.claim)
		default:
			found.free = append(found.free, e)
		}
	}
	return found
}

// shortage says why the node cannot meet the demand. Its Cause is empty if the node can.
func (s stock) shortage(d demand) (o Obstacle) {
	if s.mode == api.DevicePlugin || !s.hasSlices && s.mode == "" && s.hasCapacity() {
		return s.onlyLimits()
	}
	for _, alternatives := range d.requests {
		for _, r := range alternatives {
			if o = s.lacks(r, len(alternatives) == 1); o.Cause == "" {
				break
			}
		}
		if o.Cause != "" {
			return o
		}
	}
	for _, c := range d.constraints {
		if cause := s.breaks(c, d); cause != "" {
			return Obstacle{Cause: cause, distance: short}
		}
	}
	return Obstacle{}
}

func (s stock) lacks(r request, promise bool) Obstacle {
	found := s.sort(r)
	free := len(found.free)
	total := free + found.unhealthy + found.cordoned + found.forLimits + len(found.holders) + len(found.rules)
	need := cmp.Or(r.count, total)
	if r.count == 0 && r.selective {
		need = 1
	}
	exclusive := !r.admin && !slices.ContainsFunc(found.free, func(e entry) bool { return e.Shares > 0 })
	if exclusive {
		need += s.promised[r.class]
	}
	switch {
	case total == 0:
		return Obstacle{Cause: "has no device of " + r.class, distance: short}
	case r.onNode != 0 && r.onNode != total:
		cause := fmt.Sprintf("has %s of %s, and the claim is for a node with %d", text.Count(total, "device"), r.class, r.onNode)
		return Obstacle{Cause: cause, distance: short}
	case free >= need:
		if promise && exclusive {
			s.promised[r.class] = need
		}
		return Obstacle{}
	case found.forLimits > 0 && total-found.unhealthy-found.cordoned-len(found.rules) >= need:
		return s.servesLimits(r.filter)
	}
	cause := fmt.Sprintf("has %d free of the %d needed: %d published, %d unhealthy, %d allocated",
		free, need, total, found.unhealthy, len(found.holders))
	if found.cordoned > 0 {
		cause += fmt.Sprintf(", %d cordoned", found.cordoned)
	}
	if found.forLimits > 0 {
		cause += fmt.Sprintf(", %d kept for limits", found.forLimits)
	}
	if len(found.rules) > 0 {
		cause += fmt.Sprintf(", %d tainted by DeviceTaintRule %s", len(found.rules), someOf(found.rules))
	}
	return Obstacle{Cause: cause, Detail: heldBy(found.holders), distance: short}
}

// heldBy names some of the holders, or returns "" for none.
func heldBy(holders []string) string {
	if len(holders) == 0 {
		return ""
	}
	return "held by " + someOf(holders)
}

// someOf lists a few of the names, each once.
func someOf(names []string) string {
	return text.Some(slices.Compact(slices.Sorted(slices.Values(names))), 3)
}

// breaks checks that enough free devices share the value that a constraint matches on.
func (s stock) breaks(c resourceapi.DeviceConstraint, d demand) string {
	if c.MatchAttribute == nil {
		return ""
	}
	for _, alternatives := range d.requests {
		r := alternatives[0]
		if len(alternatives) > 1 || len(c.Requests) > 0 && !slices.Contains(c.Requests, r.name) {
			continue
		}
		free := s.sort(r).free
		groups, largest := map[string]int{}, 0
		for _, e := range free {
			if value := e.attributes[*c.MatchAttribute]; value != "" {
				groups[value]++
				largest = max(largest, groups[value])
			}
		}
		need := max(r.count, 1)
		if r.count == 0 && !r.selective {
			need = len(free)
		}
		if largest < need {
			return fmt.Sprintf("has at most %s with the same %s, and %d must match", text.Count(largest, "free device"), *c.MatchAttribute, need)
		}
	}
	return ""
}
