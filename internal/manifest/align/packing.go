package align

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/internal/output/text"
)

// room is how many pods the machine's accelerators would hold, whatever their place.
func (p *planner) room() int { return len(p.machine.devices[p.Kind]) / p.Count }

// seats is how many pods a group's cards serve.
func (p *planner) seats(g group) int {
	if p.plain {
		return len(g.nics) / p.rails * p.machine.shares
	}
	return p.blocks(g) * p.machine.shares
}

// outside counts the accelerators that are in no group.
func (p *planner) outside() int {
	_, left := p.cover(len(p.machine.devices[p.Kind]))
	return left
}

// fit is how many pods an empty machine takes.
func (p *planner) fit() int {
	if p.strays() {
		return p.fitAnywhere()
	}
	return p.fitAligned()
}

// strays reports whether the pod should take GPUs that are near no card rather than leave them idle. Cards that are
// shared say that use counts for more than bandwidth. Neuron devices out of their group would not be linked.
func (p *planner) strays() bool {
	return p.Kind == GPU && p.machine.shares > 1 && len(p.parts) == 1 && p.loose == 0 && p.outside() > 0 && p.fitAnywhere() > p.fitAligned()
}

func (p *planner) fitAnywhere() int {
	seats := 0
	for _, g := range p.groups {
		seats += p.seats(g)
	}
	return min(seats, p.room())
}

// fitAligned puts each part in the first group that takes it, as the scheduler does.
func (p *planner) fitAligned() int {
	type vacancy struct{ accelerators, seats int }
	var free []vacancy
	for _, g := range p.groups {
		free = append(free, vacancy{len(g.accelerators), p.seats(g)})
	}
	for pods := 0; ; pods++ {
		for _, part := range p.parts {
			i := slices.IndexFunc(free, func(v vacancy) bool { return v.accelerators >= part && v.seats > 0 })
			if i < 0 {
				return pods
			}
			free[i] = vacancy{free[i].accelerators - part, free[i].seats - 1}
		}
	}
}

// advice says why fewer pods fit than there is room for, and what would fill the machine.
func (p *planner) advice() string {
	cause := fmt.Sprintf("what is left of its %ss makes no other", cmp.Or(p.noun, "group"))
	var cures []string
	if shared := p.withEnoughShares(); shared != nil {
		cause = fmt.Sprintf("the %ss run out", kinds[p.nic].noun)
		cure := fmt.Sprintf("the chart's value shares: %d", shared.machine.shares)
		if shared.strays() && !p.strays() {
			cure += " and a new template from --node"
		}
		cures = append(cures, cure)
	}
	if counts := p.countsThatFill(); counts != nil {
		last := len(counts) - 1
		if last > 0 {
			counts = []string{strings.Join(counts[:last], ", "), counts[last]}
		}
		cures = append(cures, fmt.Sprintf("pods of %s %ss", strings.Join(counts, " or "), kinds[p.Kind].noun))
	}
	advice := fmt.Sprintf("a node holds only %s where it has %ss for %d, because %s", text.Count(p.pods, "such pod"), kinds[p.Kind].noun, p.room(), cause)
	if cures != nil {
		advice += "; it would fill with " + strings.Join(cures, ", or with ")
	}
	return advice
}

// withEnoughShares returns the plan under the fewest shares that fill the machine, or nil if none do.
func (p *planner) withEnoughShares() *planner {
	for shares := p.machine.shares + 1; shares <= p.room(); shares++ {
		machine := *p.machine
		machine.shares = shares
		if other, err := machine.plan(p.Wish); err == nil && other.pods == p.room() {
			return other
		}
	}
	return nil
}

// countsThatFill returns the counts whose pods leave no accelerator over.
func (p *planner) countsThatFill() (counts []string) {
	total := len(p.machine.devices[p.Kind])
	for n := 1; n <= total; n++ {
		if other, err := p.machine.plan(Wish{Kind: p.Kind, Count: n, Fabric: p.Fabric}); err == nil && other.pods*n == total {
			counts = append(counts, strconv.Itoa(n))
		}
	}
	return counts
}
