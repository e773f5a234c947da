package align

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/manifest/claim"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// A Wish is what one container should have.
type Wish struct {
	// Kind and Count are its accelerators. Kind is empty if it has none.
	Kind  Kind
	Count int
	// Driver, if set, is NVIDIA or AMD. Otherwise the GPUs are of the vendor that the machine has most of.
	Driver string
	// NICs is the number of network cards, or 0 for those that go with the accelerators.
	NICs int
	// AcceleratorClass and NICClass replace the usual DeviceClasses.
	AcceleratorClass, NICClass string
	// Fabric is the type of the cards. By default it is EFA, or else the type with the most bandwidth.
	Fabric device.Type
	// Lenient is as in a claim.Request.
	Lenient bool
}

// A Plan is the claims that meet a Wish.
type Plan struct {
	Claims           []claim.Spec
	AcceleratorClass string
	// Caveats say where the claims fall short of the ideal.
	Caveats []string
	// summary says what they give, and pods how many such pods fit on the machine.
	summary string
	pods    int
}

// A planner makes one Plan.
type planner struct {
	Wish
	Plan
	layout
	machine *Machine
	nic     Kind
	// onlyType is set if the cards' class holds other types too.
	onlyType string
	// plain is set if the claims are counts, and pick no device.
	plain bool
	// parts are the pod's accelerators in each of its groups, and rails its cards in each.
	parts []int
	rails int
	// loose accelerators are in no group.
	loose int
}

// Plan returns the claims for a wish, or explains why m cannot meet it.
func (m *Machine) Plan(wish Wish) (Plan, error) {
	if pool := m.pools[wish.NICClass]; pool != nil {
		return pool.Plan(wish)
	}
	pools := strings.Join(slices.Sorted(maps.Keys(m.pools)), " or ")
	if pools != "" && m.hasNoCards() {
		return Plan{}, fmt.Errorf("all the node's cards are in pools; give --device-class %s", pools)
	}
	p, err := m.plan(wish)
	if err != nil && pools != "" {
		return Plan{}, fmt.Errorf("%w; for the cards in a pool, give --device-class %s", err, pools)
	} else if err != nil {
		return Plan{}, err
	}
	if pools != "" {
		p.caveat("the claims take no card of a pool; for those, give --device-class %s", pools)
	}
	if !p.plain && m.lacksIndexes {
		return Plan{}, errors.New("these claims pick cards by their index, which the node does not publish; upgrade fabricwire first")
	}
	if wish.Kind != "" && p.pods < p.room() {
		p.caveat("%s", p.advice())
	}
	return p.Plan, nil
}

func (m *Machine) plan(wish Wish) (*planner, error) {
	p := &planner{Wish: wish, machine: m}
	if err := p.chooseFabric(); err != nil {
		return nil, err
	}
	p.NICClass = cmp.Or(wish.NICClass, kinds[p.nic].class)
	if wish.Kind == "" {
		return p, p.planCards()
	}
	if err := p.chooseAccelerators(); err != nil {
		return nil, err
	}
	return p, p.planPairs()
}

// planPairs plans for a pod that has both accelerators and cards.
func (p *planner) planPairs() error {
	accelerators, nics := p.machine.devices[p.Kind], p.machine.devices[p.nic]
	switch {
	case p.Count < 1 || p.Count > len(accelerators):
		return fmt.Errorf("the machine has %s, so a pod can have from 1 to %d of them, not %d", count(len(accelerators), p.Kind), len(accelerators), p.Count)
	case len(nics) == 0:
		return fmt.Errorf("the machine has no usable EFA or other RDMA card to go with its %ss", kinds[p.Kind].noun)
	}
	chosen, flat := choose(p.Kind, p.Count, accelerators, nics)
	if err := p.spread(chosen); err != nil {
		return err
	}
	if p.takesAll() {
		p.summary = "A whole machine: " + count(p.Count, p.Kind) + " with " + count(p.cards(), p.nic)
		// Another driver's accelerators have no index, but each can be tied to cards that have.
		smallest, found := finest(accelerators, nics)
		switch {
		case found && !p.picksAccelerators() && stepsToMiss(p.Count) > quickSteps:
			if err := p.spread(smallest); err != nil {
				return err
			}
			return p.claimGroups()
		case p.Count <= claim.QuickCount || p.picksAccelerators():
			p.claimAll()
			return nil
		}
	}
	if err := p.claimGroups(); err != nil {
		return err
	}
	p.describe(flat)
	if p.level == numaNode && p.machine.predicted && p.Kind == GPU {
		caveat := "the GPUs' driver has to publish " + numaNode.attribute
		if accelerators[0].variety == NVIDIA {
			caveat += ", which older releases of NVIDIA's do not"
		}
		p.caveat("%s", caveat)
	}
	return nil
}

// spread deals the pod's accelerators and cards to a layout's groups.
func (p *planner) spread(l layout) (err error) {
	var groups []group
	p.layout, p.parts = l, nil
	groups, p.loose = p.cover(p.Count)
	left := p.Count
	for _, g := range groups {
		p.parts = append(p.parts, min(left, len(g.accelerators)))
		left -= len(g.accelerators)
	}
	if p.rails, err = p.countRails(groups); err != nil {
		return err
	}
	p.plain = !p.takesAll() && p.countsAreQuick()
	p.pods = p.fit()
	return nil
}

// countRails returns how many cards the pod gets in each of its groups. The number is the same in all of them, because NCCL
// aborts if peers' groups differ.
func (p *planner) countRails(groups []group) (int, error) {
	byNICs := func(a, b group) int { return cmp.Compare(len(a.nics), len(b.nics)) }
	fewest, most := len(slices.MinFunc(groups, byNICs).nics), len(slices.MaxFunc(groups, byNICs).nics)
	switch {
	case p.NICs != 0 && (p.NICs < 0 || p.NICs%len(groups) != 0 || p.NICs/len(groups) > fewest):
		if len(groups) == 1 {
			return 0, fmt.Errorf("%s can have at most %s nearby, not %d", count(p.Count, p.Kind), count(fewest, p.nic), p.NICs)
		}
		return 0, fmt.Errorf("%s span %d %ss, which need the same number of %ss each: a multiple of %[2]d up to %[5]d, not %[6]d",
			count(p.Count, p.Kind), len(groups), p.noun, kinds[p.nic].noun, fewest*len(groups), p.NICs)
	case p.NICs != 0:
		return p.NICs / len(groups), nil
	case len(groups) == 1:
		return groups[0].portion(p.parts[0]), nil
	case fewest < most:
		p.caveat("one %s has only %s where another has %d, so each gets %d", p.noun, count(fewest, p.nic), most, fewest)
	}
	return fewest, nil
}

func (p *planner) cards() int { return len(p.parts) * p.rails }

func (p *planner) describe(flat bool) {
	p.summary = count(p.Count, p.Kind) + " with " + count(p.cards(), p.nic)
	switch {
	case flat:
		p.summary += "; all are equally near on this machine"
	case p.attribute == "":
		p.caveat("the %ss share neither a PCIe root nor a NUMA node with any %s, or their driver does not say so; nothing aligns them",
			kinds[p.Kind].noun, kinds[p.nic].noun)
	case p.strays():
		p.summary += ", in one " + p.noun + " if that has enough free"
		p.caveat("%s have no %s in their %s, and pods get those once the others are taken", count(p.outside(), p.Kind), kinds[p.nic].noun, p.noun)
	case len(p.parts) == 1:
		p.summary += ", in one " + p.noun
	default:
		p.summary += fmt.Sprintf(", %d in each of %d %ss", p.rails, len(p.parts), p.noun)
	}
	if p.loose > 0 {
		p.caveat("%d of the %ss will have no %s in their %s", p.loose, kinds[p.Kind].noun, kinds[p.nic].noun, p.noun)
	}
}

func (p *planner) caveat(format string, args ...any) {
	p.Caveats = append(p.Caveats, fmt.Sprintf(format, args...))
}

func count(n int, kind Kind) string { return text.Count(n, kinds[kind].noun) }
