package doctor

import (
	"errors"
	"io/fs"
	"slices"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// Delivery is what the runtime's configuration means for the node plugin.
type Delivery struct {
	// Fault says why specs would reach no container. It has no code if they would.
	Fault finding.Finding
	// Guessed is true if the fault rests on a default: the runtime's version or its file is not known.
	Guessed bool
	// Undecided is true if the node has no configuration file, so that all depends on a version which is not known.
	Undecided bool
	// OffByDefault is true for containerd 1, where any edit of the configuration may turn CDI off.
	OffByDefault bool
	Memlock      grant.Origin
}

// JudgeDelivery reads the runtime's configuration as [Run] does.
func JudgeDelivery(fsys fs.FS, setup Setup, nriListens bool) Delivery {
	var d Delivery
	kind, number := splitRuntime(setup.Runtime)
	v, _ := version.ParseGeneric(number)
	d.OffByDefault = kind == "containerd" && v != nil && v.Major() == 1
	runtime, err := findRuntime(fsys, setup, nriListens)
	if err != nil {
		// Without /etc, the host's files are out of sight rather than absent.
		missing, is := errors.AsType[*fs.PathError](err)
		absent := is && slices.Contains(containerdConfigs, missing.Path) && errors.Is(err, fs.ErrNotExist) && exists(fsys, "etc")
		d.Undecided = absent && setup.Runtime == ""
		if !d.OffByDefault || !absent {
			return d
		}
		runtime, d.Guessed = containerdSetup([]runtimeFile{{name: missing.Path}}, v, nriListens), true
	}
	for _, f := range runtime.judgeCDI(setup) {
		d.Fault, d.Guessed = f, d.Guessed || f.Severity != finding.Error
		d.Fault.Severity = finding.Error
	}
	if limit, err := runtime.limits.fixedMemlock(fsys); limit.file != "" {
		d.Memlock = grant.Configured
	} else if err == nil {
		d.Memlock = grant.Inherited
	}
	return d
}
