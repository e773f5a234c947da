package status

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"github.com/fabricwire/fabricwire/internal/readiness"
	"github.com/fabricwire/fabricwire/internal/text"
)

// This file counts devices and does not run CEL, whose interpreter would add to
// every node's plugin. So each shortage that it names is real, but a node that
// passes may still fail a selector.

// demand is what one claim that is not yet allocated asks of this driver.
type demand struct {
	claim string
	// requests hold their alternatives, of which one must be met.
	requests    [][]request
	constraints []resourceapi.DeviceConstraint
}

type request struct {
	name, class string
	filter      typeFilter
	// count is 0 for all devices.
	count int
	// selective is true if selectors narrow the request in ways unknown here.
	selective, admin, tolerant bool
}

// typeFilter is what is understood of a class: which types it wants, or shuns.
type typeFilter struct {
	kinds []string
	shuns bool
}

func (f typeFilter) admits(kind string) bool {
	return f.kinds == nil || kind == "" || slices.Contains(f.kinds, kind) != f.shuns
}

const typeAttribute = `device\.attributes\["[^"]+"\]\.type`

// The tests that the chart's classes are made of, without spaces.
var (
	driverTest = regexp.MustCompile(`^device\.driver=="([^"]+)"$`)
	wantsType  = regexp.MustCompile(`^` + typeAttribute + `=="(\w+)"$`)
	shunsTypes = regexp.MustCompile(`^!\(` + typeAttribute + `in\["([\w",]+)"\]\)$`)
)

// readClass reports whether a class selects this driver's devices, and which.
func readClass(class *resourceapi.DeviceClass, driver string) (ours bool, filter typeFilter, selective bool) {
	for _, selector := range class.Spec.Selectors {
		if selector.CEL == nil {
			selective = true
			continue
		}
		expression := strings.ReplaceAll(strings.Join(strings.Fields(selector.CEL.Expression), ""), "'", `"`)
		conjunction := !strings.ContainsAny(expression, "|?")
		for test := range strings.SplitSeq(expression, "&&") {
			if m := driverTest.FindStringSubmatch(test); m != nil {
				ours = ours || m[1] == driver
			} else if m := wantsType.FindStringSubmatch(test); m != nil && conjunction {
				filter = typeFilter{kinds: m[1:]}
			} else if m := shunsTypes.FindStringSubmatch(test); m != nil && conjunction && filter.kinds == nil {
				filter = typeFilter{kinds: strings.Split(m[1], `","`), shuns: true}
			} else {
				selective = true
			}
		}
	}
	return ours, filter, selective
}

// demandOf also says what keeps the claim from being allocated on any node.
func demandOf(claim *resourceapi.ResourceClaim, classes map[string]*resourceapi.DeviceClass, driver string) (d demand, hopeless string) {
	d = demand{claim: claim.Name, constraints: claim.Spec.Devices.Constraints}
	least := 0
	for _, r := range claim.Spec.Devices.Requests {
		options, admin := r.FirstAvailable, false
		if e := r.Exactly; e != nil {
			admin = ptr.Deref(e.AdminAccess, false)
			options = []resourceapi.DeviceSubRequest{{
				DeviceClassName: e.DeviceClassName, Selectors: e.Selectors, AllocationMode: e.AllocationMode, Count: e.Count, Tolerations: e.Tolerations,
			}}
			least += int(e.Count)
		}
		var alternatives []request
		for _, o := range options {
			class := classes[o.DeviceClassName]
			if class == nil {
				return d, fmt.Sprintf("claim %s names the DeviceClass %s, which does not exist", claim.Name, o.DeviceClassName)
			}
			if ours, filter, selective := readClass(class, driver); ours {
				alternatives = append(alternatives, request{
					name: r.Name, class: class.Name, filter: filter, count: int(o.Count),
					selective: selective || len(o.Selectors) > 0, admin: admin, tolerant: len(o.Tolerations) > 0,
				})
			}
		}
		if len(alternatives) == len(options) {
			d.requests = append(d.requests, alternatives)
		}
	}
	if least > resourceapi.AllocationResultsMaxSize {
		return d, fmt.Sprintf("claim %s asks for %d devices, but a claim holds at most %d; split it", claim.Name, least, resourceapi.AllocationResultsMaxSize)
	}
	return d, ""
}

func (d demand) String() string {
	var wants []string
	for _, alternatives := range d.requests {
		var options []string
		for _, r := range alternatives {
			options = append(options, r.String())
		}
		wants = append(wants, strings.Join(options, " or "))
	}
	return "claim " + d.claim + " wants " + strings.Join(wants, " and ")
}

func (r request) String() string {
	if r.count == 0 {
		return "all devices of " + r.class
	}
	return text.Count(r.count, "device") + " of " + r.class
}

// device is a published device, with the attributes that the pod's constraints name.
type device struct {
	name, kind     string
	faulty, shared bool
	attributes     map[resourceapi.FullyQualifiedName]string
}

func deviceOf(d resourceapi.Device, driver string, wanted []resourceapi.FullyQualifiedName) device {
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
	result := device{name: d.Name, kind: value(driver + "/type"), faulty: readiness.FaultOf(d) != "", shared: ptr.Deref(d.AllowMultipleAllocations, false)}
	for _, name := range wanted {
		if result.attributes == nil {
			result.attributes = map[resourceapi.FullyQualifiedName]string{}
		}
		result.attributes[name] = value(string(name))
	}
	return result
}

// stock is one node's devices while a pod's demands are counted against them.
type stock struct {
	devices []device
	holders map[string]string
	// promised counts, by class, what the pod's earlier requests need.
	promised map[string]int
}

func (s stock) sort(r request) (free []device, unhealthy int, holders []string) {
	for _, d := range s.devices {
		holder := s.holders[d.name]
		switch {
		case !r.filter.admits(d.kind):
		case d.faulty && !r.tolerant:
			unhealthy++
		case holder != "" && !d.shared && !r.admin:
			holders = append(holders, holder)
		default:
			free = append(free, d)
		}
	}
	return free, unhealthy, holders
}

// shortage says why the node cannot meet the demand, and which claims are in the way.
func (s stock) shortage(d demand) (cause string, holders []string) {
	for _, alternatives := range d.requests {
		for _, r := range alternatives {
			if cause, holders = s.lacks(r, len(alternatives) == 1); cause == "" {
				break
			}
		}
		if cause != "" {
			return cause, holders
		}
	}
	for _, c := range d.constraints {
		if cause := s.breaks(c, d); cause != "" {
			return cause, nil
		}
	}
	return "", nil
}

func (s stock) lacks(r request, promise bool) (string, []string) {
	free, unhealthy, holders := s.sort(r)
	total := len(free) + unhealthy + len(holders)
	need := cmp.Or(r.count, total)
	if r.count == 0 && r.selective {
		need = 1
	}
	exclusive := !r.admin && !slices.ContainsFunc(free, func(d device) bool { return d.shared })
	if exclusive {
		need += s.promised[r.class]
	}
	switch {
	case total == 0:
		return "has no device of " + r.class, nil
	case len(free) >= need:
		if promise && exclusive {
			s.promised[r.class] = need
		}
		return "", nil
	}
	cause := fmt.Sprintf("has %d free of the %d needed: %d published, %d unhealthy, %d allocated", len(free), need, total, unhealthy, len(holders))
	slices.Sort(holders)
	return cause, slices.Compact(holders)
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
		free, _, _ := s.sort(r)
		groups, largest := map[string]int{}, 0
		for _, device := range free {
			if value := device.attributes[*c.MatchAttribute]; value != "" {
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
