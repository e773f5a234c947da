package settings

import (
	"slices"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// Libfabric reports whether a libfabric's file contains a text. Texts tell its behaviour better than its version
// does, because AWS backports changes to the releases that it ships.
type Libfabric func(text string) bool

// The texts that came with each behaviour, and the first upstream release that has them.
const (
	textAbortsOnCredits = "Please unset the environment variable or set it to a positive number" // 1.18
	textHugePageSwitch  = "use_huge_page"                                                        // 1.19
	textSelectsCards    = "FI_EFA_IFACE"                                                         // 2.0
	textSkipsOtherCards = "Not an EFA device"                                                    // 2.2
)

func (l Libfabric) has(text string) bool { return l == nil || l(text) }

// SkipsOtherCards reports whether libfabric passes over a card that is no EFA. An older one then drops every EFA.
func (l Libfabric) SkipsOtherCards() bool { return l.has(textSkipsOtherCards) }

// HasHugePageSwitch reports whether libfabric reads FI_EFA_USE_HUGE_PAGE.
func (l Libfabric) HasHugePageSwitch() bool { return l.has(textHugePageSwitch) }

// HugePagesOff reports whether the job's settings make libfabric do without huge pages.
func (j Job) HugePagesOff() bool {
	return j.Libfabric.HasHugePageSwitch() && j.DeclinesHugePages() ||
		j.asksForForkSupport() && j.Container != nil && !j.Container.CopiesOnFork
}

// DeclinesHugePages reports whether the job asks to do without huge pages, which an old libfabric does not hear.
func (j Job) DeclinesHugePages() bool { return j.Settings["FI_EFA_USE_HUGE_PAGE"].is(false) }

func (j Job) asksForForkSupport() bool {
	_, rdmav := j.Settings["RDMAV_FORK_SAFE"]
	_, ibv := j.Settings["IBV_FORK_SAFE"]
	return rdmav || ibv || j.Settings["FI_EFA_FORK_SAFE"].is(true)
}

var libfabricRules = map[string]rule{
	"FI_PROVIDER":                byValue(provider),
	"FI_EFA_IFACE":               onEFA(byValue(iface)),
	"FI_EFA_MTU_SIZE":            onEFA(retired("FI_EFA_MTU_SIZE")),
	"FI_EFA_TX_IOV_LIMIT":        onEFA(retired("FI_EFA_TX_IOV_LIMIT")),
	"FI_EFA_RX_IOV_LIMIT":        onEFA(retired("FI_EFA_RX_IOV_LIMIT")),
	"FI_EFA_SHM_MAX_MEDIUM_SIZE": onEFA(onceRetired),
	"FI_EFA_TX_MIN_CREDITS":      onEFA(byValue(minCredits)),
	"FI_EFA_USE_DEVICE_RDMA":     onEFA(byValue(deviceRDMA)),
	"FI_EFA_USE_HUGE_PAGE":       onEFA(byValue(hugePages)),
	"FI_EFA_FORK_SAFE":           harmless,
	"RDMAV_FORK_SAFE":            onEFA(forkSafe),
	"IBV_FORK_SAFE":              onEFA(forkSafe),
}

func onEFA(judge rule) rule {
	return func(s Setting, job Job) Harm {
		if !job.EFA {
			return Harm{}
		}
		return judge(s, job)
	}
}

// is reports whether s has the value as libfabric reads a boolean.
func (s Setting) is(value bool) bool {
	spellings := []string{"0", "false", "no", "off"}
	if value {
		spellings = []string{"1", "true", "yes", "on"}
	}
	return !s.Opaque && slices.Contains(spellings, strings.ToLower(s.Value))
}

func breaks(severity finding.Severity, effect string) Harm {
	return Harm{Breaks, severity, effect, remove + "; libfabric 1.18 and later choose well without it"}
}

// provider reads the filter of providers. An empty one lets none through, and efa-direct is a fabric's name, not a provider's.
func provider(s Setting, job Job) Harm {
	entries, negated := commaList(strings.ToLower(s.Value))
	allows := func(provider string) bool {
		layered := func(entry string) bool { return strings.HasPrefix(entry, provider+";") }
		return slices.Contains(entries, provider) != negated || !negated && slices.ContainsFunc(entries, layered)
	}
	switch {
	case job.EFA && !allows("efa"):
		return Harm{Disables, finding.Error, "so libfabric does not use the job's EFAs", remove}
	case !job.EFA && !slices.ContainsFunc([]string{"verbs", "mlx", "ucx", "psm2", "psm3", "opx"}, allows):
		// Most jobs reach these cards without libfabric.
		return Harm{Disables, finding.Warning, "so a program that uses libfabric does not use the job's cards", remove}
	}
	return Harm{}
}

func iface(s Setting, job Job) Harm {
	switch {
	case !job.Libfabric.has(textSelectsCards), strings.HasPrefix(s.Value, "all"):
		return Harm{}
	case s.Value == "":
		return breaks(finding.Error, "on which libfabric aborts")
	case job.Container == nil:
		return mayGetOthers
	}
	isCard := func(entry string, card Card) bool { return entry == card.Name }
	return selection("libfabric", job.Container.cards(true), strings.Split(s.Value, ","), false, isCard)
}

// retired is the rule of a variable that libfabric names only in order to refuse it.
func retired(name string) rule {
	return func(_ Setting, job Job) Harm {
		if !job.Libfabric.has(name) {
			return Harm{}
		}
		return breaks(finding.Error, "on which libfabric aborts, whatever the value")
	}
}

// onceRetired is the rule of a variable that libfabric refused up to 1.18, and has ignored since.
func onceRetired(s Setting, job Job) Harm {
	if job.Libfabric == nil || !job.Libfabric(s.Name+" env variable detected") {
		return Harm{}
	}
	return breaks(finding.Error, "on which this libfabric aborts, whatever the value")
}

func minCredits(s Setting, job Job) Harm {
	if credits, err := strconv.Atoi(s.Value); err == nil && credits <= 0 && job.Libfabric.has(textAbortsOnCredits) {
		return breaks(finding.Error, "on which libfabric aborts")
	}
	return Harm{}
}

func deviceRDMA(s Setting, job Job) Harm {
	switch {
	case s.is(false):
		return breaks(finding.Warning, "which turns off the card's RDMA, and with it GPUDirect")
	case !s.is(true):
	case job.RDMARead != nil:
		if !*job.RDMARead {
			return breaks(finding.Error, "on which libfabric aborts, because the cards of that instance type have no RDMA read")
		}
	case job.Container == nil:
		return breaks(finding.Warning, "on which libfabric aborts where the card has no RDMA read")
	case slices.ContainsFunc(job.Container.Cards, func(c Card) bool { return c.NoRDMARead }):
		return breaks(finding.Error, "on which libfabric aborts, because this card has no RDMA read")
	}
	return Harm{}
}

func hugePages(s Setting, job Job) Harm {
	switch {
	case !s.is(true) || !job.Libfabric.HasHugePageSwitch() || !job.asksForForkSupport():
	case job.Container == nil:
		return breaks(finding.Warning, "on which libfabric aborts under a kernel before 5.13, because fork support is on too")
	case !job.Container.CopiesOnFork:
		return breaks(finding.Error, "on which libfabric aborts under this kernel, because fork support is on too")
	}
	return Harm{}
}

func forkSafe(Setting, Job) Harm {
	return breaks(finding.Warning, "which AWS says can break programs on current kernels")
}
