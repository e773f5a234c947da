package status

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	manifest "github.com/fabricwire/fabricwire/internal/manifest/claim"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// This file counts devices and does not run CEL, whose interpreter would add to
// every node's plugin. So each shortage that it names is real, but a node that
// passes may still fail a selector.

// device is a published device, with the attributes that the pod's constraints name.
type device struct {
	name, kind string
	faulty     bool
	// shares is 0 for a device that serves one claim.
	shares     int64
	attributes map[resourceapi.FullyQualifiedName]string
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
	result := device{name: d.Name, kind: value(driver + "/type"), faulty: readiness.FaultOf(d) != ""}
	if capacity, shared := d.Capacity[manifest.SharesCapacity]; shared {
		result.shares = capacity.Value.Value()
	}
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
	holders holdings
	// promised counts, by class, what the pod's earlier requests need.
	promised map[string]int
}

func (s stock) sort(r request) (free []device, unhealthy int, holders []string) {
	for _, d := range s.devices {
		holder, held := s.holders[d.name]
		switch {
		case !r.filter.admits(d.kind):
		case d.faulty && !r.tolerant:
			unhealthy++
		case held && (holder.shares == 0 || holder.shares >= d.shares) && !r.admin:
			holders = append(holders, holder.claim)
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
	exclusive := !r.admin && !slices.ContainsFunc(free, func(d device) bool { return d.shares > 0 })
	if exclusive {
		need += s.promised[r.class]
	}
	switch {
	case total == 0:
		return "has no device of " + r.class, nil
	case r.onNode != 0 && r.onNode != total:
		return fmt.Sprintf("has %s of %s, and the claim is for a node with %d", text.Count(total, "device"), r.class, r.onNode), nil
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
