package selection

import (
	"slices"

	"github.com/spf13/pflag"

	"github.com/fabricwire/fabricwire/device"
)

// Filter says which of a host's cards are served. The zero value serves them all.
type Filter struct {
	// Include, unless it is zero, excludes every card that does not match it.
	Include Selector `json:"include,omitzero"`
	// Exclude wins over Include.
	Exclude Selector `json:"exclude,omitzero"`
}

// Register adds --include and --exclude.
func (f *Filter) Register(flags *pflag.FlagSet) {
	flags.Var(&f.Include, "include", "use only the cards that match, such as type=infiniband; commas join conditions that must all hold, and a repeat adds an alternative")
	flags.Var(&f.Exclude, "exclude", "leave the cards that match to the host, such as 'ibName=mlx5_an*'; it wins over --include")
}

// Apply makes the host's snapshots hold the other cards as skipped, with the code [device.Excluded].
func (f Filter) Apply(host *device.Host) { host.Exclude(f.rule) }

// Excludes reports whether d is known to be left to the host.
func (f Filter) Excludes(d device.Device) bool {
	reason, _ := f.rule(d)
	return reason != ""
}

// Over returns base with the lists that f gives in place of its own.
func (f Filter) Over(base Filter) Filter {
	if !f.Include.IsZero() {
		base.Include = f.Include
	}
	if !f.Exclude.IsZero() {
		base.Exclude = f.Exclude
	}
	return base
}

// Pools are the choices of a node's named pools, in the order in which they take cards.
type Pools []Filter

// Index returns the place of the pool of a card that is up, or -1 if none takes it.
func (p Pools) Index(d device.Device) int {
	return slices.IndexFunc(p, func(f Filter) bool { return !f.Excludes(d) })
}

// rule is a [device.Rule].
func (f Filter) rule(d device.Device) (reason string, sure bool) {
	if d.Type == device.Neuron || f.Include.IsZero() && f.Exclude.IsZero() {
		return "", true
	}
	c := describe(d)
	if conditions, matches := f.Exclude.find(c, false); matches {
		return "it is excluded, since it matches " + conditions.String(), true
	}
	if _, may := f.Include.find(c, true); !may && !f.Include.IsZero() {
		return "it is excluded, since it does not match " + f.Include.String(), true
	}
	_, included := f.Include.find(c, false)
	_, mayBeExcluded := f.Exclude.find(c, true)
	return "", (included || f.Include.IsZero()) && !mayBeExcluded
}
