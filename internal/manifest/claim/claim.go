// Package claim writes ResourceClaimTemplates, and the lines with which a pod uses them.
package claim

import (
	"slices"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/internal/manifest/source"
)

// The DeviceClasses of the fabric.
const (
	EFAClass  = "efa.fabricwire.io"
	RDMAClass = "rdma.fabricwire.io"
)

// MaxDevices is the most that Kubernetes allocates to one claim.
const MaxDevices = 32

// A Request asks for devices of one class.
type Request struct {
	// Kind is what the devices are, such as "efa" or "gpu". Names are made of it.
	Kind  string
	Class string
	// Count is a number, or a variable that will expand to one.
	Count string
	// NUMANode, if set, is the number of the NUMA node that the devices must be in.
	NUMANode string
}

// A Group is requests whose devices belong together.
type Group struct {
	Requests []Request
	// Match, if set, is an attribute on which all the group's devices must agree.
	Match string
}

// A Spec is what one claim asks for.
type Spec []Group

// Pack puts groups into as few claims as it can without changing their order. A group without Match may be split;
// one with Match has to fit in a claim.
func Pack(groups []Group) []Spec {
	var specs []Spec
	room := 0
	add := func(group Group) {
		if size := group.size(); size > room {
			specs, room = append(specs, nil), MaxDevices-size
		} else {
			room -= size
		}
		specs[len(specs)-1] = append(specs[len(specs)-1], group)
	}
	for _, group := range groups {
		if group.Match != "" || group.size() <= MaxDevices {
			add(group)
			continue
		}
		for _, request := range group.Requests {
			for left := request.size(); left > 0; left -= MaxDevices {
				request.Count = strconv.Itoa(min(left, MaxDevices))
				add(Group{Requests: []Request{request}})
			}
		}
	}
	return specs
}

// size takes a variable for a whole claim.
func (r Request) size() int {
	if n, err := strconv.Atoi(r.Count); err == nil {
		return n
	}
	return MaxDevices
}

func (g Group) size() int {
	size := 0
	for _, request := range g.Requests {
		size += request.size()
	}
	return size
}

// Label names what s asks for, such as "gpu-1-efa-4". A template's spec cannot be changed, so a template has the
// label in its name and a new count makes a new template.
func (s Spec) Label() string {
	var totals []Request
	var numaNodes []string
	for _, group := range s {
		for _, request := range group.Requests {
			if request.NUMANode != "" {
				numaNodes = append(numaNodes, request.NUMANode)
			}
			if i := slices.IndexFunc(totals, func(r Request) bool { return r.Kind == request.Kind }); i >= 0 {
				totals[i].Count = strconv.Itoa(totals[i].size() + request.size())
			} else {
				totals = append(totals, request)
			}
		}
	}
	var words []string
	for _, total := range totals {
		words = append(words, total.Kind, total.Count)
	}
	if numaNodes != nil {
		words = append(words, "numa", strings.Join(numaNodes, ""))
	}
	return strings.Join(words, "-")
}

// Template returns a ResourceClaimTemplate for s. The namespace may be empty.
func (s Spec) Template(name, namespace string) *source.Node {
	metadata := []*source.Node{text("name", name)}
	if namespace != "" {
		metadata = append(metadata, text("namespace", namespace))
	}
	return source.Map(
		text("apiVersion", "resource.k8s.io/v1"),
		text("kind", "ResourceClaimTemplate"),
		object("metadata", metadata...),
		object("spec", object("spec", s.devices())),
	)
}

func (s Spec) devices() *source.Node {
	var requests, constraints []*source.Node
	for i, group := range s {
		var names []*source.Node
		for _, request := range group.Requests {
			name := request.Kind
			if len(s) > 1 {
				name += "-" + strconv.Itoa(i)
			}
			names = append(names, source.String(name))
			requests = append(requests, source.Map(text("name", name), request.exactly()))
		}
		if group.Match != "" {
			constraints = append(constraints, source.Map(text("matchAttribute", group.Match), source.Field("requests", source.List(names...))))
		}
	}
	fields := []*source.Node{source.Field("requests", source.List(requests...))}
	if constraints != nil {
		fields = append(fields, source.Field("constraints", source.List(constraints...)))
	}
	return object("devices", fields...)
}

func (r Request) exactly() *source.Node {
	fields := []*source.Node{text("deviceClassName", r.Class), source.Field("count", source.Number(r.Count))}
	if r.NUMANode != "" {
		// Without the default, a device on a node that has no NUMA would be an error, which stops the pod's scheduling.
		expression := "device.attributes['resource.kubernetes.io'].?numaNode.orValue(-1) == " + r.NUMANode
		fields = append(fields, source.Field("selectors", source.List(source.Map(object("cel", text("expression", expression))))))
	}
	return object("exactly", fields...)
}

// InPod returns an item for a pod's resourceClaims.
func InPod(name, template string) *source.Node {
	return source.Map(text("name", name), text("resourceClaimTemplateName", template))
}

// InContainer returns an item for a container's resources.claims.
func InContainer(name string) *source.Node { return source.Map(text("name", name)) }

func text(key, value string) *source.Node { return source.Field(key, source.String(value)) }

func object(key string, fields ...*source.Node) *source.Node {
	return source.Field(key, source.Map(fields...))
}
