package doctor

import (
	"cmp"
	"slices"
)

// setting is a value and the file that decided it, which is "" for a default.
type setting[T any] struct {
	value T
	file  string
}

func (s *setting[T]) merge(value *T, file runtimeFile) {
	if value != nil {
		*s = setting[T]{*value, "/" + file.name}
	}
}

func not(b *bool) *bool {
	if b == nil {
		return nil
	}
	return new(!*b)
}

type cdiSettings struct {
	enabled setting[bool]
	dirs    setting[[]string]
}

type nriSettings struct {
	enabled, connections, validates setting[bool]
	socket                          setting[string]
	required                        setting[[]string]
}

// limitSettings say where containers get resource limits from.
type limitSettings struct {
	// handler is containerd's default runtime, and baseSpecs are the files of each.
	handler   setting[string]
	baseSpecs map[string]string
	// ulimits are CRI-O's, such as memlock=-1:-1.
	ulimits setting[[]string]
}

// settings are what a runtime makes of its files.
type settings struct {
	cdi    cdiSettings
	nri    nriSettings
	limits limitSettings
}

func defaultLimits() limitSettings {
	return limitSettings{handler: setting[string]{value: "runc"}, baseSpecs: map[string]string{}}
}

func (s *limitSettings) merge(cri *criSection, file runtimeFile) {
	s.handler.merge(cri.Handlers.Default, file)
	for name, h := range cri.Handlers.ByName {
		s.baseSpecs[name] = cmp.Or(h.BaseSpec, s.baseSpecs[name])
	}
}

func defaultSettings(on bool) (s settings) {
	s.cdi.enabled.value, s.nri.enabled.value, s.nri.connections.value = on, on, true
	s.cdi.dirs.value = []string{"/etc/cdi", "/var/run/cdi"}
	s.nri.socket.value = "/var/run/nri/nri.sock"
	s.limits = defaultLimits()
	return s
}

// containerdSettings merges the files. containerd 1 has both features off by
// default, and there a later file replaces a plugin's whole section.
func containerdSettings(files []runtimeFile, containerd1 bool) settings {
	defaults := defaultSettings(!containerd1)
	s := defaults
	for _, file := range files {
		sections := []*criSection{file.Plugins.CRI1, file.Plugins.CRI2, file.Plugins.CRI3}
		if containerd1 {
			sections = sections[:2]
		}
		for _, cri := range sections {
			if cri == nil {
				continue
			}
			if containerd1 {
				s.cdi, s.limits = defaults.cdi, defaultLimits()
				s.cdi.enabled.file = "/" + file.name
			}
			s.cdi.enabled.merge(cri.EnableCDI, file)
			s.cdi.dirs.merge(cri.SpecDirs, file)
			s.limits.merge(cri, file)
		}
		if nri := file.Plugins.NRI; nri != nil {
			if containerd1 {
				s.nri = defaults.nri
				s.nri.enabled.file = "/" + file.name
			}
			s.nri.enabled.merge(not(nri.Disable), file)
			s.nri.connections.merge(not(nri.DisableConnections), file)
			s.nri.socket.merge(nri.Socket, file)
			s.nri.validates.merge(nri.Validator.Enable, file)
			s.nri.required.merge(nri.Validator.Required, file)
		}
	}
	for _, file := range files {
		if slices.Contains(file.DisabledPlugins, "io.containerd.nri.v1.nri") {
			s.nri.enabled.merge(new(false), file)
		}
	}
	s.cdi.enabled.file = cmp.Or(s.cdi.enabled.file, "/"+files[0].name)
	s.nri.enabled.file = cmp.Or(s.nri.enabled.file, "/"+files[0].name)
	return s
}

// servesKubernetes is false for the containerd that comes with Docker.
func servesKubernetes(main runtimeFile) bool {
	return !slices.Contains(main.DisabledPlugins, "cri") && !slices.Contains(main.DisabledPlugins, "io.containerd.grpc.v1.cri")
}

func crioSettings(files []runtimeFile) settings {
	s := defaultSettings(true)
	for _, file := range files {
		s.cdi.dirs.merge(file.CRIO.Runtime.SpecDirs, file)
		s.limits.ulimits.merge(file.CRIO.Runtime.Ulimits, file)
		s.nri.enabled.merge(file.CRIO.NRI.Enable, file)
		s.nri.connections.merge(not(file.CRIO.NRI.DisableConnections), file)
		s.nri.socket.merge(file.CRIO.NRI.Listen, file)
	}
	return s
}
