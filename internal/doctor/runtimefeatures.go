package doctor

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

const configSubject = "CDI and NRI in the runtime's configuration"

// runtimeSetup is a runtime's settings, and how to change them.
type runtimeSetup struct {
	settings
	name           string
	cdiFix, nriFix string
	// cdiInDoubt is true if CDI is off in containerd 1 only, and the version is unknown.
	cdiInDoubt bool
}

func runtimeFeatures(fsys fs.FS, setup Setup) []finding.Finding {
	socket := nodefs.Name(setup.NRISocket)
	listening, socketErr := nodefs.Listening(fsys, socket)
	var findings []finding.Finding
	runtime, err := findRuntime(fsys, setup, listening)
	if invalid, ok := errors.AsType[*configError](err); ok {
		f := finding.New(finding.Warning, "runtime-config-invalid", "the runtime's configuration is not valid, so CDI and NRI were not checked in it").
			WithFix("Correct the line before the runtime next starts; `containerd config dump` or `crio config` says what is wrong.")
		f.File, f.Line = "/"+invalid.name, invalid.line
		findings = append(findings, f)
	} else if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		findings = append(findings, unreadable(configSubject, pathError.Path, err))
	} else {
		findings = slices.Concat(runtime.judgeCDI(setup), runtime.judgeNRI(setup, listening), runtime.judgeMemlock(fsys))
	}
	switch {
	case setup.NRISocket == "":
		findings = append(findings, nriLoss(setup, "nri-disabled", "the driver runs without NRI").WithFix("Set the chart's paths.nriSocket."))
	case listening, slices.ContainsFunc(findings, func(f finding.Finding) bool { return f.Code == "nri-disabled" }):
	case socketErr != nil:
		findings = append(findings, unreadable("NRI socket", socket, socketErr))
	case !exists(fsys, path.Dir(socket)) && !exists(fsys, "run/containerd") && !exists(fsys, "run/crio"):
		findings = append(findings, unreadable("NRI socket", path.Dir(socket), fs.ErrNotExist))
	default:
		fix := "Check that the runtime runs with NRI on, and was restarted after its configuration changed."
		if configured := runtime.nri.socket.value; err == nil && !samePath(configured, setup.NRISocket) {
			fix = "The runtime's socket is " + configured + ": give the driver that path."
		}
		findings = append(findings, nriLoss(setup, "nri-unreachable", "nothing listens at "+setup.NRISocket).WithFix(fix))
	}
	return findings
}

// KnownRuntime reports whether s will do for [Setup.Runtime].
func KnownRuntime(s string) bool {
	kind, number := splitRuntime(s)
	_, err := version.ParseGeneric(number)
	return err == nil && (kind == "containerd" || kind == "cri-o")
}

func splitRuntime(s string) (kind, number string) {
	kind, number, _ = strings.Cut(s, "://")
	return kind, number
}

func findRuntime(fsys fs.FS, setup Setup, nriListens bool) (runtimeSetup, error) {
	kind, number := splitRuntime(setup.Runtime)
	main := usualContainerdConfig
	if setup.RuntimeConfig != "" {
		kind, main = "containerd", nodefs.Name(setup.RuntimeConfig)
	} else if i := slices.IndexFunc(containerdConfigs, func(name string) bool { return exists(fsys, name) }); i >= 0 {
		main = containerdConfigs[i]
	}
	// The containerd of k3s and RKE2 never reads the usual file, which another may have left.
	if setup.RuntimeConfig == "" && main == usualContainerdConfig && strings.Contains(number, "-k3s") {
		main = containerdConfigs[0]
	}
	if kind == "" && exists(fsys, "run/crio/crio.sock") {
		kind = "cri-o"
	}
	var files []runtimeFile
	var err error
	if kind != "cri-o" {
		files, err = containerdFiles(fsys, main)
		if err == nil && servesKubernetes(files[0]) {
			v, _ := version.ParseGeneric(number)
			return containerdSetup(files, v, nriListens), nil
		}
		if err == nil {
			err = &fs.PathError{Op: "read", Path: main, Err: errors.New("it turns CRI off, so it is not the kubelet's runtime")}
		}
	}
	if kind == "containerd" || kind == "" && files == nil && exists(fsys, main) {
		return runtimeSetup{}, err
	}
	dropIns, crioErr := crioFiles(fsys)
	if crioErr == nil && dropIns == nil {
		if err == nil {
			err = &fs.PathError{Op: "read", Path: "etc/crio/crio.conf", Err: fs.ErrNotExist}
		}
		return runtimeSetup{}, err
	}
	return runtimeSetup{
		settings: crioSettings(dropIns), name: "CRI-O",
		nriFix: "Under [crio.nri], set enable_nri = true and nri_disable_connections = false, and restart CRI-O.",
	}, crioErr
}

// containerdSetup takes v, the running version, which may be nil. A file of
// version 3 proves containerd 2, but an older file suits both.
func containerdSetup(files []runtimeFile, v *version.Version, nriListens bool) runtimeSetup {
	section := "io.containerd.grpc.v1.cri"
	if files[0].Version >= 3 {
		section = "io.containerd.cri.v1.runtime"
	}
	r := runtimeSetup{
		settings: containerdSettings(files, v != nil && v.Major() == 1), name: "containerd",
		cdiFix: `Under [plugins."` + section + `"] in that file, set enable_cdi = true and restart containerd; or run the driver with --inject=nri.`,
		nriFix: `Under [plugins."io.containerd.nri.v1.nri"] in that file, set disable = false and disable_connections = false, and restart containerd.`,
	}
	if v != nil && v.AtLeast(version.MajorMinor(2, 4)) {
		r.cdi.enabled.value = true // the switch is gone
	}
	if v == nil && !r.cdi.enabled.value {
		r.cdiFix += " containerd 2.4 and later ignore the setting; --runtime tells doctor the version."
	}
	if v == nil && files[0].Version < 3 {
		old := containerdSettings(files, true)
		// NRI that listens without being turned on proves containerd 2 as well.
		if !old.nri.enabled.value && nriListens {
			return r
		}
		r.nri = old.nri
		if r.cdi.enabled.value && !old.cdi.enabled.value {
			r.cdi, r.cdiInDoubt = old.cdi, true
		}
	}
	return r
}

func (r runtimeSetup) judgeCDI(setup Setup) []finding.Finding {
	f := finding.New(finding.Error, "cdi-disabled", "CDI is off in %s, so no container can be given a device", r.name).WithFix(r.cdiFix)
	f.File = r.cdi.enabled.file
	switch {
	case setup.InjectNRI:
		return nil
	case r.cdiInDoubt:
		f.Severity = finding.Warning
		f.Message = "CDI is not turned on, so under containerd 1.7 no container can be given a device; containerd 2 has it on by default"
	case !r.cdi.enabled.value:
	case slices.ContainsFunc(r.cdi.dirs.value, func(dir string) bool { return samePath(dir, setup.CDIDir) }):
		return nil
	default:
		f = finding.New(finding.Error, "cdi-dir-unread", "the driver writes specs to %s, but %s reads %q", setup.CDIDir, r.name, r.cdi.dirs.value).
			WithFix("Add the directory to cdi_spec_dirs, or give the driver one that is there.")
		f.File = r.cdi.dirs.file
	}
	return []finding.Finding{f}
}

func (r runtimeSetup) judgeNRI(setup Setup, listening bool) []finding.Finding {
	if setup.NRISocket == "" {
		return nil
	}
	for _, on := range []setting[bool]{r.nri.enabled, r.nri.connections} {
		if on.value {
			continue
		}
		f := nriLoss(setup, "nri-disabled", "NRI is closed to plugins in "+r.name).WithFix(r.nriFix)
		if listening {
			f.Severity, f.Message = finding.Warning, "NRI still listens, but will be closed to plugins when "+r.name+" restarts"
		}
		f.File = on.file
		return []finding.Finding{f}
	}
	if r.nri.validates.value && slices.ContainsFunc(r.nri.required.value, func(name string) bool { return strings.Contains(name, "fabricwire") }) {
		f := finding.New(finding.Error, "nri-required-node-wide", "every container must wait for the driver's NRI plugin, so the driver's own pod cannot start again").
			WithFix("Take it out of required_plugins; a pod that would rather wait can ask by annotation.")
		f.File = r.nri.required.file
		return []finding.Finding{f}
	}
	return nil
}

// nriLoss says what is lost without NRI.
func nriLoss(setup Setup, code, cause string) finding.Finding {
	if setup.InjectNRI {
		return finding.New(finding.Error, code, "%s, so under --inject=nri no container gets its devices", cause)
	}
	return finding.New(finding.Warning, code, "%s, so only a hook can raise holders' memlock limit, and that does not reach `kubectl exec`", cause)
}

// samePath knows that /var/run is a link to /run.
func samePath(a, b string) bool {
	canonical := func(p string) string { return strings.Replace(path.Clean(p)+"/", "/var/run/", "/run/", 1) }
	return canonical(a) == canonical(b)
}
