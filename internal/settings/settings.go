// Package settings is the one table of variables that keep a job off its cards: those of libfabric, libibverbs,
// NCCL, UCX and Open MPI. `lint` reads them from a manifest, and `check` from a running container.
package settings

import (
	"maps"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// Setting is a variable that is set, perhaps to the empty string.
type Setting struct {
	Name, Value string
	// Opaque is true if the value comes from elsewhere, as from a ConfigMap or a shell.
	Opaque bool
}

// String returns NAME=value as one short line.
func (s Setting) String() string {
	if s.Opaque {
		return s.Name
	}
	return s.Name + "=" + text.Clip(s.Value, 80)
}

// Job is what is known of the process that reads the settings.
type Job struct {
	// EFA and Verbs say which kinds of card it has. Verbs is every kind but EFA.
	EFA, Verbs bool
	// Collectives is true if NCCL or Neuron's library carries the job's data. Such a job often keeps MPI and UCX on TCP on purpose.
	Collectives bool
	// RDMARead says whether the EFAs of a manifest's nodes have RDMA read. It is nil if that is not known.
	RDMARead *bool
	// Settings are all of the job's, by name.
	Settings map[string]Setting
	// Container is nil for a manifest, whose cards the scheduler has yet to choose.
	Container *Container
	// Libfabric is nil if the job's libfabric is not known. The newest release is then assumed.
	Libfabric Libfabric
}

// Container is what a running job has for its settings to name.
type Container struct {
	Cards []Card
	// Interfaces are the names of its network interfaces.
	Interfaces []string
	// CopiesOnFork is true if the kernel keeps registered memory safe across a fork, so that libfabric ignores requests for fork support.
	CopiesOnFork bool
}

// Card is a verbs device.
type Card struct {
	// Name is the kernel's, such as mlx5_0.
	Name string
	EFA  bool
	// NoRDMARead is true for an EFA that is known to lack RDMA read.
	NoRDMARead bool
	// Ports are the active ones.
	Ports []Port
}

// Port is an active port.
type Port struct {
	Number int
	RoCE   bool
	// GIDs are the indexes of a RoCE port's addresses.
	GIDs []int
}

// Kind tells the harms apart.
type Kind int

// The kinds of harm.
const (
	// Disables rules the cards out, so that the job fails or uses TCP.
	Disables Kind = iota + 1
	// Misnames names a card or an address that the container lacks, or may lack.
	Misnames
	// Breaks aborts or degrades a job that does find its cards.
	Breaks
)

// Harm is what a setting does to a job. It is zero if the setting does none.
type Harm struct {
	Kind     Kind
	Severity finding.Severity
	// Effect follows the setting and a comma, as in "FI_PROVIDER=tcp, so libfabric does not use the job's EFAs".
	Effect string
	// Fix starts in lower case and has no full stop.
	Fix string
}

const remove = "remove the setting"

// A rule judges one variable.
type rule func(Setting, Job) Harm

var rules = func() map[string]rule {
	all := map[string]rule{}
	for _, library := range []map[string]rule{libfabricRules, ncclRules, ucxRules, openMPIRules()} {
		maps.Copy(all, library)
	}
	return all
}()

// Names returns, in order, the variables that [Judge] reads.
func Names() []string { return slices.Sorted(maps.Keys(rules)) }

// Known reports whether name is one of [Names].
func Known(name string) bool { return rules[name] != nil }

// Judge returns the harm that s does to the job. It goes by s even if the job has another setting of that name.
func Judge(s Setting, job Job) (harm Harm, harmful bool) {
	if judge := rules[s.Name]; judge != nil && (job.EFA || job.Verbs) {
		harm = judge(s, job)
	}
	return harm, harm != Harm{}
}

// byValue guards a rule that needs the value.
func byValue(judge rule) rule {
	return func(s Setting, job Job) Harm {
		if s.Opaque {
			return Harm{}
		}
		return judge(s, job)
	}
}

// harmless is the rule of a variable that only other rules read.
func harmless(Setting, Job) Harm { return Harm{} }

// value returns a variable's value, if it is set and not opaque.
func (j Job) value(name string) (string, bool) {
	s, set := j.Settings[name]
	return s.Value, set && !s.Opaque
}

// onTCP is the harm of keeping MPI or UCX off the cards.
func (j Job) onTCP(effect string) Harm {
	if j.Collectives {
		return Harm{Disables, finding.Warning, effect, remove + ", unless that library only starts the job's ranks"}
	}
	return Harm{Disables, finding.Error, effect, remove}
}

// commaList reads a list of names, which a leading ^ turns into the names to leave out.
func commaList(value string) (names []string, negated bool) {
	value, negated = strings.CutPrefix(value, "^")
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' }), negated
}
