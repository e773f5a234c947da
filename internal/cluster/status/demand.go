package status

import (
	"fmt"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	manifest "github.com/fabricwire/fabricwire/internal/manifest/claim"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// demand is what one claim that is not yet allocated asks of this driver.
type demand struct {
	claim string
	// requests hold their alternatives, of which one must be met.
	requests    [][]request
	constraints []resourceapi.DeviceConstraint
}

type request struct {
	name, class string
	filter      cardFilter
	// count is 0 for all devices.
	count int
	// onNode, unless 0, is how many devices a selector demands that the node has.
	onNode int
	// selective is true if selectors narrow the request in ways unknown here.
	selective, admin bool
	// picks is true if the request is for one device by its index.
	picks       bool
	tolerations []resourceapi.DeviceToleration
}

// demandOf also says what keeps the claim from being allocated on any node. The classes are nil if they are not known.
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
			ours, filter := guessClass(o.DeviceClassName)
			selective := false
			if class := classes[o.DeviceClassName]; class != nil {
				ours, filter, selective = readClass(class, driver)
			} else if classes != nil {
				return d, fmt.Sprintf("claim %s names the DeviceClass %s, which does not exist", claim.Name, o.DeviceClassName)
			}
			if ours {
				alternative := request{
					name: r.Name, class: o.DeviceClassName, filter: filter, count: int(o.Count),
					selective: selective, admin: admin, tolerations: o.Tolerations,
				}
				alternative.readSelectors(o.Selectors)
				alternatives = append(alternatives, alternative)
			}
		}
		if len(alternatives) == len(options) {
			d.add(alternatives)
		}
	}
	if least > resourceapi.AllocationResultsMaxSize {
		return d, fmt.Sprintf("claim %s asks for %d devices, but a claim holds at most %d; split it", claim.Name, least, resourceapi.AllocationResultsMaxSize)
	}
	return d, ""
}

// add counts a class's picks as one request. That has no name, since a constraint covers only some of them.
func (d *demand) add(alternatives []request) {
	r := alternatives[0]
	joins := func(other []request) bool { return len(other) == 1 && other[0].picks && other[0].class == r.class }
	if i := slices.IndexFunc(d.requests, joins); i >= 0 && joins(alternatives) {
		d.requests[i][0].name, d.requests[i][0].count = "", d.requests[i][0].count+r.count
		return
	}
	d.requests = append(d.requests, alternatives)
}

// readSelectors understands only those that template and migrate write.
func (r *request) readSelectors(selectors []resourceapi.DeviceSelector) {
	for _, selector := range selectors {
		expression := ptr.Deref(selector.CEL, resourceapi.CELDeviceSelector{}).Expression
		if count, known := manifest.CountIn(expression); known {
			r.onNode = count
		} else {
			r.selective, r.picks = true, r.picks || r.count == 1 && manifest.IsPick(expression)
		}
	}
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
