package api

import (
	"slices"
	"strconv"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"
)

// The annotations in which the chart records its values on each DeviceClass.
const (
	modeAnnotation     = "fabricwire.io/api"
	byLabelAnnotation  = "fabricwire.io/api-by-node-label"
	sharesAnnotation   = "fabricwire.io/shares"
	resourceAnnotation = "fabricwire.io/resource-name"
)

// DeviceClass returns the name of the chart's DeviceClass for the class.
func (c Class) DeviceClass() string {
	return map[Class]string{EFA: EFAClass, RDMA: RDMAClass, Neuron: NeuronClass}[c]
}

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
	Rule      ModeRule
	Resources Resources
	// Shares is how many holders a card may have.
	Shares int
}

// InstallOf reads the chart's records from DeviceClasses, which are given by name. Where there are none, as when
// the classes were written by hand, it takes their extendedResourceName, and for the rest the defaults.
func InstallOf(classes map[string]*resourceapi.DeviceClass) Install {
	install := Install{Resources: Resources{}, Shares: 1}
	recorded := false
	for _, class := range Classes {
		found := classes[class.DeviceClass()]
		if found == nil {
			continue
		}
		records := found.Annotations
		if mode := Mode(records[modeAnnotation]); slices.Contains(Modes, mode) {
			recorded = true
			install.Rule = ModeRule{Default: mode, ByLabel: records[byLabelAnnotation] == "true"}
		}
		if shares, err := strconv.Atoi(records[sharesAnnotation]); err == nil {
			install.Shares = max(install.Shares, shares)
		}
		if name := ptr.Deref(found.Spec.ExtendedResourceName, records[resourceAnnotation]); name != "" {
			install.Resources[class] = name
		}
	}
	if !recorded && len(install.Resources) == 0 {
		install.Resources = Defaults()
		// Unless the chart says otherwise, this resource is that of AWS's Neuron plugin.
		delete(install.Resources, Neuron)
	}
	return install
}
