package settings

import (
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/output/finding"
)

var ucxRules = map[string]rule{
	"UCX_TLS":          byValue(ucxTransports),
	"UCX_NET_DEVICES":  byValue(ucxCards),
	"UCX_IB_GID_INDEX": byValue(ucxGID),
}

// ucxAliases has, for each of UCX's transports that carry data over a card, the other names that select it.
var ucxAliases = map[string][]string{
	"rc_verbs": {"ib", "rc", "rc_v"},
	"rc_mlx5":  {"ib", "rc", "rc_x"},
	"ud_verbs": {"ib", "ud", "ud_v"},
	"ud_mlx5":  {"ib", "ud", "ud_x"},
	"dc_mlx5":  {"ib", "dc", "dc_x"},
	"srd":      {"ib"},
}

// usesUCX reports whether UCX is likely to carry the job's data. On EFA, libfabric does unless MPI is told otherwise.
func (j Job) usesUCX() bool { return !j.EFA || j.demandsUCX() }

func (j Job) ucxOnTCP() Harm {
	const effect = "so UCX does not use the job's cards"
	if !j.usesUCX() {
		return Harm{Disables, finding.Warning, effect, remove + ", unless the job reaches its EFAs through libfabric"}
	}
	return j.onTCP(effect)
}

func ucxTransports(s Setting, job Job) Harm {
	entries, negated := commaList(s.Value)
	if len(entries) == 0 || entries[0] == "all" {
		return Harm{}
	}
	for transport, aliases := range ucxAliases {
		// A backslash asks for the transport of that name and no alias.
		named := slices.ContainsFunc(entries, func(entry string) bool {
			return strings.TrimPrefix(entry, `\`) == transport || slices.Contains(aliases, entry)
		})
		fits := job.Verbs && transport != "srd" || job.EFA && (transport == "srd" || transport == "ud_verbs")
		if fits && named != negated {
			return Harm{}
		}
	}
	return job.ucxOnTCP()
}

// ucxMatches reads NAME:PORT. UCX takes a name without a port from 1.21 on.
func ucxMatches(entry string, card Card) bool {
	name, port, _ := strings.Cut(entry, ":")
	return name == card.Name && card.hasPort(port)
}

// ucxDevices returns no entries for a list that selects every card, or that has ranges such as mlx5_[0-3].
func ucxDevices(value string) (entries []string, negated bool) {
	if entries, negated = commaList(value); len(entries) == 0 || entries[0] == "all" || strings.Contains(value, "[") {
		return nil, false
	}
	return entries, negated
}

func ucxCards(s Setting, job Job) Harm {
	entries, negated := ucxDevices(s.Value)
	switch {
	case entries == nil, job.Container == nil && negated:
		return Harm{}
	case job.Container == nil && slices.ContainsFunc(entries, func(entry string) bool { return strings.Contains(entry, ":") || oneCard.MatchString(entry) }):
		return mayGetOthers
	case job.Container == nil:
		return job.ucxOnTCP()
	}
	// An interface's name selects TCP on it.
	cards := slices.DeleteFunc(slices.Clone(entries), func(entry string) bool { return slices.Contains(job.Container.Interfaces, entry) })
	if len(cards) == 0 && !negated {
		return job.ucxOnTCP()
	}
	harm := selection("UCX", slices.Concat(job.Container.cards(false), job.Container.cards(true)), cards, negated, ucxMatches)
	if harm.Severity == finding.Error && !job.usesUCX() {
		harm.Severity = finding.Warning
	}
	return harm
}

func ucxGID(s Setting, job Job) Harm {
	value, _ := job.value("UCX_NET_DEVICES")
	entries, negated := ucxDevices(value)
	return gidIndex(s, job, func(card Card) bool {
		return entries == nil || slices.ContainsFunc(entries, func(entry string) bool { return ucxMatches(entry, card) }) != negated
	})
}
