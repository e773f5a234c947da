package status

import (
	"regexp"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
)

// cardFilter is what is understood of a class: which types it wants or shuns, and from which pool.
type cardFilter struct {
	kinds []string
	shuns bool
	// pool is empty for any.
	pool string
}

func (f cardFilter) admitsType(kind string) bool {
	return f.kinds == nil || kind == "" || slices.Contains(f.kinds, kind) != f.shuns
}

func (f cardFilter) admits(d api.Published) bool {
	return f.admitsType(string(d.Type)) && (f.pool == "" || f.pool == d.Pool)
}

// admitsPool reports whether the filter may admit some device of a pool. The pool "" is any card.
func (f cardFilter) admitsPool(pool string) bool {
	if f.pool != "" && pool != "" && f.pool != pool {
		return false
	}
	rdma := f.kinds == nil || f.shuns ||
		slices.ContainsFunc(f.kinds, func(kind string) bool { return api.ClassOf(device.Type(kind)) == api.RDMA })
	switch api.Class(pool) {
	case api.RDMA:
		return rdma
	case api.EFA, api.Neuron:
		return f.admitsType(pool)
	}
	return rdma || f.admitsType(string(device.EFA))
}

// filterOf returns the filter that admits exactly a pool. The pool "" is any card.
func filterOf(pool string) cardFilter {
	switch api.Class(pool) {
	case api.RDMA:
		return cardFilter{kinds: []string{string(device.EFA), string(device.Neuron)}, shuns: true, pool: pool}
	case api.EFA, api.Neuron:
		return cardFilter{kinds: []string{pool}, pool: pool}
	}
	return cardFilter{kinds: []string{string(device.Neuron)}, shuns: true, pool: pool}
}

const typeAttribute = `device\.attributes\["[^"]+"\]\.` + api.TypeAttribute

// The tests that the chart's classes are made of, without spaces.
var (
	driverTest = regexp.MustCompile(`^device\.driver=="([^"]+)"$`)
	wantsType  = regexp.MustCompile(`^` + typeAttribute + `=="(\w+)"$`)
	wantsTypes = regexp.MustCompile(`^` + typeAttribute + `in\["([\w",]+)"\]$`)
	wantsPool  = regexp.MustCompile(`^device\.attributes\["[^"]+"\]\.` + api.PoolAttribute + `=="([\w-]+)"$`)
	// poolOrDefault is how they read an attribute that a plugin from before pools does not publish.
	poolOrDefault = regexp.MustCompile(`\.\?` + api.PoolAttribute + `\.orValue\("[\w-]*"\)`)
	shunsTypes    = regexp.MustCompile(`^!\(` + typeAttribute + `in\["([\w",]+)"\]\)$`)
)

// asType turns the tests that the chart writes under DRANET's name into plain tests of the type.
var asType = strings.NewReplacer(`.?pciDevice.orValue("")=="ElasticFabricAdapter(EFA)"`, `.type=="efa"`, `.?type.orValue("")`, `.type`)

// readClass reports whether a class selects this driver's devices, and which.
func readClass(class *resourceapi.DeviceClass, driver string) (ours bool, filter cardFilter, selective bool) {
	for _, selector := range class.Spec.Selectors {
		if selector.CEL == nil {
			selective = true
			continue
		}
		expression := strings.ReplaceAll(strings.Join(strings.Fields(selector.CEL.Expression), ""), "'", `"`)
		expression = poolOrDefault.ReplaceAllString(asType.Replace(expression), "."+api.PoolAttribute)
		conjunction := !strings.ContainsAny(expression, "|?")
		for test := range strings.SplitSeq(expression, "&&") {
			if m := driverTest.FindStringSubmatch(test); m != nil {
				ours = ours || m[1] == driver
			} else if m := wantsType.FindStringSubmatch(test); m != nil && conjunction {
				filter.kinds, filter.shuns = m[1:], false
			} else if m := wantsTypes.FindStringSubmatch(test); m != nil && conjunction {
				filter.kinds, filter.shuns = strings.Split(m[1], `","`), false
			} else if m := shunsTypes.FindStringSubmatch(test); m != nil && conjunction && filter.kinds == nil {
				filter.kinds, filter.shuns = strings.Split(m[1], `","`), true
			} else if m := wantsPool.FindStringSubmatch(test); m != nil && conjunction {
				filter.pool = m[1]
			} else {
				selective = true
			}
		}
	}
	return ours, filter, selective
}

// guessClass is readClass for a user who may not read DeviceClasses. It knows the chart's by their names.
func guessClass(name string) (ours bool, filter cardFilter) {
	pool := api.Pool{Name: string(api.EFA)}
	if name != api.AWSClass {
		pool.Name, _, _ = strings.Cut(name, ".")
	}
	known := name == api.AWSClass || name == pool.DeviceClass() && (pool.IsDefault() || api.CheckPoolName(pool.Name) == nil)
	return known, filterOf(pool.Name)
}
