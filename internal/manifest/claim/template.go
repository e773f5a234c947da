package claim

import (
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/manifest/source"
)

// countTest starts the selector of a Request with All. Without the default, a device that lacks the attribute would be
// an error, which stops the pod's scheduling on every node.
const countTest = "device.attributes[device.driver].?" + api.CountAttribute + ".orValue(0) == "

// CountIn returns the number of devices that a selector demands, if it is that of a Request with All.
func CountIn(expression string) (int, bool) {
	number, found := strings.CutPrefix(expression, countTest)
	count, err := strconv.Atoi(number)
	return count, found && err == nil
}

// The alternatives of a Request with MayStray.
const near, far = "near", "far"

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
	var early, late, constraints []*source.Node
	for i, group := range s {
		var matched []*source.Node
		for _, request := range group.Requests {
			name := request.Kind
			if len(s) > 1 {
				name += "-" + strconv.Itoa(i)
			}
			if request.Early {
				early = append(early, request.named(name))
			} else {
				late = append(late, request.named(name))
			}
			if request.MayStray {
				name += "/" + near
			}
			matched = append(matched, source.String(name))
		}
		if group.Match != "" {
			constraints = append(constraints, source.Map(text("matchAttribute", group.Match), list("requests", matched...)))
		}
	}
	fields := []*source.Node{list("requests", append(early, late...)...)}
	if constraints != nil {
		fields = append(fields, list("constraints", constraints...))
	}
	return object("devices", fields...)
}

func (r Request) named(name string) *source.Node {
	if !r.MayStray {
		return source.Map(text("name", name), object("exactly", r.fields()...))
	}
	alternative := func(name string) *source.Node {
		return source.Map(append([]*source.Node{text("name", name)}, r.fields()...)...)
	}
	return source.Map(text("name", name), list("firstAvailable", alternative(near), alternative(far)))
}

func (r Request) fields() []*source.Node {
	class := text("deviceClassName", r.Class)
	if !r.All {
		return []*source.Node{class, source.Field("count", source.Number(r.Count))}
	}
	return []*source.Node{class, text("allocationMode", "All"), list("selectors", source.Map(object("cel", text("expression", countTest+r.Count))))}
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

func list(key string, items ...*source.Node) *source.Node {
	return source.Field(key, source.List(items...))
}
