package migrate

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/internal/manifest/claim"
	"github.com/fabricwire/fabricwire/internal/manifest/source"
	"github.com/fabricwire/fabricwire/internal/manifest/workload"
)

type templateKey struct{ namespace, name string }

// addClaims gives the pod a claim for each spec, and each container the names of its own.
func (c *conversion) addClaims(pod *workload.Pod, demands []*demand) {
	var items []*source.Node
	last := 0
	for _, d := range demands {
		for _, spec := range d.specs {
			var name string
			name, last = firstFree("efa", last+1, func(name string) bool { return pod.Claims[name] != nil })
			d.names = append(d.names, name)
			items = append(items, claim.InPod(name, c.template(pod.Owner, spec)))
		}
	}
	if items == nil {
		return
	}
	c.edit.Append(pod.Spec, "resourceClaims", pod.Spec.Get("containers"), items...)
	for _, d := range demands {
		if d.borrows != nil {
			d.names = d.borrows.names
		}
		var uses []*source.Node
		for _, name := range d.names {
			uses = append(uses, claim.InContainer(name))
		}
		if uses != nil {
			c.edit.Append(d.container.Get("resources"), "claims", nil, uses...)
		}
	}
}

// template returns the name of owner's template for spec, and writes the template if it is new. Each workload has its
// own, so that deleting one file's objects leaves another's working.
func (c *conversion) template(owner workload.Object, spec claim.Spec) string {
	wanted := source.YAML(spec.Template("", ""))
	written := func(name string) string {
		key := templateKey{owner.Namespace, name}
		return cmp.Or(c.written[key], c.templates[key])
	}
	name, _ := firstFree(templateName(owner.Name, spec), 1, func(name string) bool {
		return cmp.Or(written(name), wanted) != wanted || c.catalog.Find("ResourceClaimTemplate", owner.Namespace, name) != nil
	})
	if written(name) == "" {
		c.templates[templateKey{owner.Namespace, name}] = wanted
		c.edit.AddObject(spec.Template(name, owner.Namespace))
	}
	return name
}

func templateName(owner string, spec claim.Spec) string {
	const longestOwner = 200 // leaves room in the 253 characters of a name
	if len(owner) > longestOwner {
		owner = strings.TrimRight(strings.ToValidUTF8(owner[:longestOwner], ""), "-.")
	}
	if owner == "" {
		return spec.Label()
	}
	return owner + "-" + spec.Label()
}

// firstFree returns the first of base, base-2, base-3 and so on that is not taken, from the given number on.
func firstFree(base string, from int, taken func(string) bool) (string, int) {
	for n := from; ; n++ {
		name := base
		if n > 1 {
			name += "-" + strconv.Itoa(n)
		}
		if !taken(name) {
			return name, n
		}
	}
}
