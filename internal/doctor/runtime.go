package doctor

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/selection"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/node/rival"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// Setup is what a node's files do not say about it. Paths are the node's.
type Setup struct {
	// Expect is the least number of healthy devices.
	Expect     int    `json:"expect,omitempty"`
	Driver     string `json:"driver"`
	KubeletDir string `json:"kubeletDir"`
	CDIDir     string `json:"cdiDir"`
	// NRISocket is empty if the driver runs without NRI.
	NRISocket string `json:"nriSocket"`
	// InjectNRI is true if NRI, not CDI, carries the devices.
	InjectNRI bool `json:"injectNRI,omitempty"`
	// Runtime is as in a Node's status, such as containerd://2.1.4, if known.
	Runtime string `json:"runtime,omitempty"`
	// RuntimeConfig is containerd's main file, if it is in no usual place.
	RuntimeConfig string `json:"runtimeConfig,omitempty"`
	// API is empty if it is not known. DevicePluginDir is empty for the usual one.
	API             api.Mode `json:"api,omitempty"`
	DevicePluginDir string   `json:"devicePluginDir,omitempty"`
	// Cards says which cards are the driver's, and Pools how it divides them.
	Cards selection.Filter `json:"cards,omitzero"`
	Pools selection.Pools  `json:"pools,omitempty"`
	// Neuron is true if the driver serves Neuron devices.
	Neuron bool `json:"neuron,omitempty"`
	// Kubelet is what the kubelet has from other allocators, if it was asked and has any.
	Kubelet *rival.Conflicts `json:"kubelet,omitempty"`
	// Readiness is the driver's own word, if it was asked.
	Readiness *Readiness `json:"readiness,omitempty"`
	// Views is set if the node's logs and configuration are seen in a copy.
	Views *Views `json:"views,omitempty"`
}

// otherKubeletDirs are where distributions move the kubelet's root.
var otherKubeletDirs = []string{"/var/lib/kubelet", "/var/lib/k0s/kubelet", "/var/snap/microk8s/common/var/lib/kubelet"}

// judgeRuntime looks at the kubelet's and the container runtime's side of the node.
func judgeRuntime(fsys fs.FS, s device.Snapshot, setup Setup) []finding.Finding {
	return slices.Concat(registration(fsys, setup), runtimeFeatures(fsys, setup), staleSpecs(fsys, s, setup), secondAllocator(fsys, s, setup))
}

func exists(fsys fs.FS, elements ...string) bool {
	_, err := fs.Stat(fsys, nodefs.Name(elements...))
	return err == nil
}

func registration(fsys fs.FS, setup Setup) []finding.Finding {
	const subject = "kubelet registration"
	// A hostPath volume makes plugins_registry anywhere; only a kubelet makes pods.
	moved := ""
	if !exists(fsys, setup.KubeletDir, "pods") {
		if i := slices.IndexFunc(otherKubeletDirs, func(dir string) bool { return exists(fsys, dir, "pods") }); i >= 0 {
			moved = otherKubeletDirs[i]
		}
	}
	registry := nodefs.Name(setup.KubeletDir, "plugins_registry")
	if _, err := fs.Stat(fsys, registry); err != nil {
		f := unreadable(subject, registry, err)
		if moved != "" {
			f.Fix = "Run doctor with --kubelet-dir " + moved + "."
		}
		return []finding.Finding{f}
	}
	running, err := driverListens(fsys, setup)
	running = running || runsWithoutDRASocket(fsys, setup)
	switch ready := setup.Readiness; {
	case running && moved != "":
		return []finding.Finding{finding.New(finding.Error, "kubelet-not-registered",
			"the driver listens under %s, but the kubelet's root is %s", setup.KubeletDir, moved).WithFix("Set the chart's paths.kubelet to " + moved + ".")}
	case !running && err != nil:
		return []finding.Finding{unreadable(subject, registry, err)}
	case !running:
		return []finding.Finding{finding.New(finding.Error, "driver-not-running", "no process listens for driver %s in /%s", setup.Driver, registry).
			WithFix("`fabricwire status` quotes why the driver's pod on this node does not run.")}
	case ready == nil:
		return []finding.Finding{finding.NotChecked(subject, "the driver listens, but only it knows whether the kubelet has connected").
			WithFix("Run doctor in the driver's pod, through `kubectl exec`.")}
	case !ready.Answered:
		return []finding.Finding{finding.NotChecked(subject, "the driver could not be asked: %s", ready.Message).WithFix("Read the driver's log.")}
	case !ready.Ready && !strings.Contains(ready.Message, "kubelet"):
		return []finding.Finding{finding.New(finding.Error, "driver-not-ready", "the kubelet has connected, but %s", ready.Message).WithFix("Read the driver's log.")}
	case !ready.Ready:
		return []finding.Finding{finding.New(finding.Error, "kubelet-not-registered", "%s", ready.Message).
			WithFix("Check that the kubelet runs, and that the chart's paths.kubelet is its --root-dir.")}
	}
	return nil
}

// driverListens tries the service's sockets too, since under a long path the
// registration socket's name is a hash.
func driverListens(fsys fs.FS, setup Setup) (bool, error) {
	var errs []error
	for _, place := range []struct{ dir, prefix string }{{"plugins_registry", setup.Driver + "-"}, {path.Join("plugins", setup.Driver), "dra"}} {
		dir := nodefs.Name(setup.KubeletDir, place.dir)
		names, err := hostfs.List(fsys, dir)
		errs = append(errs, err)
		for _, name := range names {
			if strings.HasPrefix(name, place.prefix) && strings.HasSuffix(name, ".sock") {
				live, err := nodefs.Listening(fsys, path.Join(dir, name))
				if live {
					return true, nil
				}
				errs = append(errs, err)
			}
		}
	}
	return false, errors.Join(errs...)
}
