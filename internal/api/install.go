package api

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"
)

// The annotations in which the chart records its values on each DeviceClass.
const (
	modeAnnotation     = "fabricwire.io/api"
	byLabelAnnotation  = "fabricwire.io/api-by-node-label"
	sharesAnnotation   = "fabricwire.io/shares"
	resourceAnnotation = "fabricwire.io/resource-name"
	poolAnnotation     = "fabricwire.io/pool"
	allCardsAnnotation = "fabricwire.io/all-cards"
)

// DeviceClass returns the name of the chart's DeviceClass for the class.
func (c Class) DeviceClass() string { return Pool{Name: string(c)}.DeviceClass() }

// ModeRule is how a plugin chooses its node's Mode. The zero value is a rule that is not known.
type ModeRule struct {
	Default Mode
	// ByLabel lets the node's ModeLabel take the place of the default.
	ByLabel bool
}

// On returns the mode of a node whose ModeLabel has this value, or "" if the rule is not known.
func (r ModeRule) On(label Mode) Mode {
	if r.ByLabel && slices.Contains(Modes, label) {
		return label
	}
	return r.Default
}

// MayServeLimits is false only for a plugin that never offers a resource to the kubelet.
func (r ModeRule) MayServeLimits() bool { return r.ByLabel || r.Default != DRA }

// Install is what the chart's DeviceClasses tell of its values.
type Install struct {
	Rule ModeRule
	// Resources and Shares, which is how many holders a card may have, are those of the default pools.
	Resources Resources
	Shares    int
	// Named are the other pools, in the order of their names.
	Named Pools
}

// Pools returns the named pools, and then the default ones.
func (i Install) Pools() Pools { return slices.Concat(i.Named, i.Resources.Pools(i.Shares)) }

// InstallOf reads the chart's records from DeviceClasses, which are given by name. Where there are none, as when
// the classes were written by hand, it takes their extendedResourceName, and for the rest the defaults.
func InstallOf(classes map[string]*resourceapi.DeviceClass) Install {
	install := Install{Resources: Resources{}, Shares: 1}
	recorded := false
	for _, name := range slices.Sorted(maps.Keys(classes)) {
		pool, found := poolBehind(name, classes[name])
		if !found {
			continue
		}
		records := classes[name].Annotations
		if mode := Mode(records[modeAnnotation]); slices.Contains(Modes, mode) {
			recorded = true
			install.Rule = ModeRule{Default: mode, ByLabel: records[byLabelAnnotation] == "true"}
		}
		if !pool.IsDefault() {
			install.Named = append(install.Named, pool)
			continue
		}
		install.Shares = max(install.Shares, pool.Shares)
		if pool.Resource != "" {
			install.Resources[Class(pool.Name)] = pool.Resource
		}
	}
	if !recorded && len(install.Resources) == 0 {
		install.Resources = Defaults()
		// Unless the chart says otherwise, this resource is that of AWS's Neuron plugin.
		delete(install.Resources, Neuron)
	}
	return install
}

// poolBehind returns false for a class that is not a pool's own, such as the one with umad nodes.
func poolBehind(name string, class *resourceapi.DeviceClass) (Pool, bool) {
	if class == nil {
		return Pool{}, false
	}
	records := class.Annotations
	shares, _ := strconv.Atoi(records[sharesAnnotation])
	pool := Pool{
		Resource: ptr.Deref(class.Spec.ExtendedResourceName, records[resourceAnnotation]),
		Shares:   max(shares, 1), AllCards: records[allCardsAnnotation] == "true",
	}
	pool.Name, _, _ = strings.Cut(name, ".")
	return pool, name == pool.DeviceClass() && (pool.IsDefault() || records[poolAnnotation] == pool.Name)
}
