package settings

import (
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// MCAPrefix turns the name of an Open MPI parameter, as --mca and its files give it, into that of its variable.
const MCAPrefix = "OMPI_MCA_"

const (
	pml = MCAPrefix + "pml"
	mtl = MCAPrefix + "mtl"
	btl = MCAPrefix + "btl"
	// btlMode lets btl/ofi carry messages. By default it serves one-sided operations only.
	btlMode = MCAPrefix + "btl_ofi_mode"
)

// ofiFilters are the synonyms under which Open MPI takes its lists of libfabric's providers.
var ofiFilters = []string{MCAPrefix + "mtl_ofi_provider", MCAPrefix + "btl_ofi_provider", MCAPrefix + "opal_common_ofi_provider"}

func openMPIRules() map[string]rule {
	all := map[string]rule{pml: byValue(openMPI), mtl: byValue(openMPI), btl: byValue(openMPI), btlMode: harmless}
	for _, filter := range ofiFilters {
		all[filter+"_include"], all[filter+"_exclude"] = byValue(openMPI), byValue(openMPI)
	}
	return all
}

// A gate is a variable that can close a route.
type gate struct {
	name string
	open func(value string) bool
}

// A route is one way in which Open MPI reaches the cards. It needs all its gates open, as they are when unset.
type route []gate

// component is open if a framework's list allows one of the components.
func component(framework string, components ...string) gate {
	return gate{framework, func(value string) bool {
		entries, negated := commaList(value)
		return len(entries) == 0 || slices.ContainsFunc(components, func(c string) bool { return slices.Contains(entries, c) != negated })
	}}
}

// efaProvider is the gates on libfabric's provider, which Open MPI matches by prefix.
func efaProvider() (gates []gate) {
	lists := func(value string) bool {
		entries, _ := commaList(strings.ToLower(value))
		return slices.ContainsFunc(entries, func(entry string) bool { return entry == "efa" || entry == "ef" || entry == "e" })
	}
	for _, filter := range ofiFilters {
		gates = append(gates,
			gate{filter + "_include", func(value string) bool { return value == "" || lists(value) }},
			gate{filter + "_exclude", func(value string) bool { return !lists(value) }})
	}
	return gates
}

func (j Job) routes() (routes []route) {
	if j.EFA {
		routes = append(routes, append(route{component(pml, "cm"), component(mtl, "ofi")}, efaProvider()...))
		if mode, set := j.Settings[btlMode]; set && mode.Value != "0" {
			routes = append(routes, append(route{component(pml, "ob1"), component(btl, "ofi")}, efaProvider()...))
		}
	}
	if j.Verbs {
		routes = append(routes,
			route{component(pml, "ucx")},
			route{component(pml, "cm"), component(mtl, "ofi")},
			route{component(pml, "ob1"), component(btl, "openib")})
	}
	if j.Verbs && j.mayHaveOmniPath() {
		routes = append(routes, route{component(pml, "cm"), component(mtl, "psm2")})
	}
	return routes
}

func (j Job) mayHaveOmniPath() bool {
	return j.Container == nil || slices.ContainsFunc(j.Container.Cards, func(c Card) bool {
		return strings.HasPrefix(c.Name, "hfi1") || strings.HasPrefix(c.Name, "opa")
	})
}

// demandsUCX reports whether pml names UCX alone. Open MPI otherwise chooses it only for Mellanox's cards.
func (j Job) demandsUCX() bool {
	value, _ := j.value(pml)
	return value == "ucx"
}

// openMPI blames a setting that closes a route, if no route is open.
func openMPI(s Setting, job Job) Harm {
	blamed := false
	for _, r := range job.routes() {
		open := true
		for _, g := range r {
			value, set := job.value(g.name)
			if g.name == s.Name {
				value, set = s.Value, true
			}
			if set && !g.open(value) {
				open, blamed = false, blamed || g.name == s.Name
			}
		}
		if open {
			return Harm{}
		}
	}
	switch {
	case !blamed:
		return Harm{}
	case s.Name == pml && s.Value == "ucx":
		return Harm{Disables, finding.Warning, "so Open MPI bypasses libfabric, and UCX has EFA's transport only from 1.20 on", remove}
	case s.Name != pml && job.demandsUCX():
		return Harm{}
	}
	return job.onTCP("so Open MPI does not use the job's cards")
}
