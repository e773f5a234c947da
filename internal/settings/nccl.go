package settings

import (
	"slices"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/internal/output/finding"
)

var ncclRules = map[string]rule{
	"NCCL_NET":          byValue(ncclNet),
	"NCCL_NET_PLUGIN":   onEFA(byValue(ncclPlugin)),
	"NCCL_IB_DISABLE":   onVerbs(byValue(ncclDisable)),
	"NCCL_IB_HCA":       onVerbs(byValue(ncclCards)),
	"NCCL_IB_GID_INDEX": onVerbs(byValue(ncclGID)),
}

// onVerbs guards a rule for NCCL's own verbs transport, which a job with EFAs does not use.
func onVerbs(judge rule) rule {
	return func(s Setting, job Job) Harm {
		if job.EFA {
			return Harm{}
		}
		return judge(s, job)
	}
}

// ncclNet reads the name of the one network that NCCL may use. aws-ofi-nccl answers to three.
func ncclNet(s Setting, job Job) Harm {
	switch name := strings.ToLower(s.Value); {
	case name == "socket":
		return Harm{Disables, finding.Error, "so NCCL uses TCP", remove}
	case !job.Verbs && !slices.Contains([]string{"", "libfabric", "aws libfabric", "ofi"}, name):
		return Harm{Disables, finding.Error, "so NCCL refuses aws-ofi-nccl, its only way to EFA", remove}
	}
	return Harm{}
}

func ncclPlugin(s Setting, _ Job) Harm {
	if strings.EqualFold(s.Value, "none") {
		return Harm{Disables, finding.Error, "so NCCL loads no plugin, and does not use the job's EFAs", remove}
	}
	return Harm{}
}

func ncclDisable(s Setting, _ Job) Harm {
	if number, err := strconv.ParseInt(strings.TrimSpace(s.Value), 0, 64); err == nil && number != 0 {
		return Harm{Disables, finding.Error, "so NCCL uses TCP", remove}
	}
	return Harm{}
}

// hcaList is NCCL_IB_HCA. Each entry is NAME[:PORT[:...]], and NAME is a prefix unless the list starts with = or ^=.
type hcaList struct {
	entries        []string
	negated, exact bool
}

func parseHCAs(value string) (l hcaList) {
	value, l.negated = strings.CutPrefix(value, "^")
	value, l.exact = strings.CutPrefix(value, "=")
	l.entries = slices.DeleteFunc(strings.Split(value, ","), func(entry string) bool { return entry == "" || entry[0] == ':' })
	if len(l.entries) == 0 {
		l.entries, l.exact = []string{""}, false // NCCL takes an empty list to match every card
	}
	return l
}

func (l hcaList) matches(entry string, card Card) bool {
	name, rest, _ := strings.Cut(entry, ":")
	port, _, _ := strings.Cut(rest, ":")
	if l.negated && port != "" && len(card.Ports) > 1 {
		return false // the card's other ports stay in use
	}
	return (name == card.Name || !l.exact && strings.HasPrefix(card.Name, name)) && card.hasPort(strings.TrimSpace(port))
}

func ncclCards(s Setting, job Job) Harm {
	l := parseHCAs(s.Value)
	if job.Container != nil {
		return selection("NCCL", job.Container.cards(false), l.entries, l.negated, l.matches)
	}
	if !l.negated && !slices.ContainsFunc(l.entries, func(entry string) bool { return !oneCard.MatchString(entry) }) {
		return mayGetOthers
	}
	return Harm{}
}

func ncclGID(s Setting, job Job) Harm {
	value, _ := job.value("NCCL_IB_HCA")
	l := parseHCAs(value)
	return gidIndex(s, job, func(card Card) bool {
		return slices.ContainsFunc(l.entries, func(entry string) bool { return l.matches(entry, card) }) != l.negated
	})
}
