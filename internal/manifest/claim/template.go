package claim

import (
	"strconv"

	"github.com/fabricwire/fabricwire/internal/manifest/source"
)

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
			written := request.named(name)
			if request.Early {
				early = append(early, written...)
			} else {
				late = append(late, written...)
			}
			for _, n := range written {
				name := n.Text("name")
				if request.MayStray {
					name += "/" + near
				}
				matched = append(matched, source.String(name))
			}
		}
		if group.Match != "" {
			scope := list("requests", matched...)
			if len(matched) > len(group.Requests) {
				scope = source.Inline(scope)
			}
			constraints = append(constraints, source.Map(text("matchAttribute", group.Match), scope))
		}
	}
	fields := []*source.Node{list("requests", append(early, late...)...)}
	if constraints != nil {
		fields = append(fields, list("constraints", constraints...))
	}
	return object("devices", fields...)
}

// named returns the items of a claim's requests that r stands for.
func (r Request) named(name string) []*source.Node {
	alternative := func(name string) *source.Node {
		return source.Map(append([]*source.Node{text("name", name)}, r.fields(0)...)...)
	}
	switch {
	case r.MayStray:
		return []*source.Node{source.Map(text("name", name), list("firstAvailable", alternative(near), alternative(far)))}
	case r.Picks == nil:
		return []*source.Node{source.Map(text("name", name), object("exactly", r.fields(0)...))}
	}
	items := make([]*source.Node, len(r.Picks))
	for i := range items {
		items[i] = source.Inline(source.Map(text("name", name+"-"+strconv.Itoa(i)), object("exactly", r.fields(i)...)))
	}
	return items
}

func (r Request) fields(pick int) []*source.Node {
	fields := []*source.Node{text("deviceClassName", r.Class)}
	if r.Picks == nil {
		fields = append(fields, source.Field("count", source.Number(r.Count)))
	}
	var selectors []*source.Node
	for _, expression := range r.selectors(pick) {
		selectors = append(selectors, source.Map(object("cel", text("expression", expression))))
	}
	if selectors != nil {
		fields = append(fields, list("selectors", selectors...))
	}
	return fields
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
