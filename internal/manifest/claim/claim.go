// Package claim writes ResourceClaimTemplates, and the lines with which a pod uses them.
package claim

import (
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
	Name  string
	Class string
	// Count is a number, or a variable that will expand to one.
	Count string
}

// A Spec is what one claim asks for.
type Spec struct {
	Requests []Request
	// Match, if set, is an attribute on which all the claim's devices must agree.
	Match string
}

// Label names what s asks for, such as "gpu-1-efa-4". A template's spec cannot be changed, so a template has the
// label in its name and a new count makes a new template.
func (s Spec) Label() string {
	label := ""
	for i, request := range s.Requests {
		if i > 0 {
			label += "-"
		}
		label += request.Name + "-" + request.Count
	}
	return label
}

// Template returns a ResourceClaimTemplate for s. The namespace may be empty.
func (s Spec) Template(name, namespace string) *source.Node {
	metadata := []*source.Node{text("name", name)}
	if namespace != "" {
		metadata = append(metadata, text("namespace", namespace))
	}
	requests := make([]*source.Node, len(s.Requests))
	for i, request := range s.Requests {
		requests[i] = source.Map(
			text("name", request.Name),
			object("exactly", text("deviceClassName", request.Class), source.Field("count", source.Number(request.Count))),
		)
	}
	devices := []*source.Node{source.Field("requests", source.List(requests...))}
	if s.Match != "" {
		devices = append(devices, source.Field("constraints", source.List(source.Map(text("matchAttribute", s.Match)))))
	}
	return source.Map(
		text("apiVersion", "resource.k8s.io/v1"),
		text("kind", "ResourceClaimTemplate"),
		object("metadata", metadata...),
		object("spec", object("spec", object("devices", devices...))),
	)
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
