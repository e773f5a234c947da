package align

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/fabricwire/fabricwire/internal/manifest/claim"
	"github.com/fabricwire/fabricwire/internal/text"
)

// A Wish is what one container should have.
type Wish struct {
	// Kind and Count are its accelerators.
	Kind  Kind
	Count int
	// NICs is the number of network cards, or 0 for those that go with the accelerators.
	NICs int
	// AcceleratorClass and NICClass replace the usual DeviceClasses.
	AcceleratorClass, NICClass string
}

// A Plan is the claims that meet a Wish.
type Plan struct {
	Claims           []claim.Spec
	AcceleratorClass string
	// Summary says what the claims give, and Caveats where that falls short of the ideal.
	Summary string
	Caveats []string
}

// A planner makes one Plan.
type planner struct {
	Wish
	Plan
	layout
	nic Kind
}

// Plan returns the claims for a wish, or explains why m cannot meet it.
func (m *Machine) Plan(wish Wish) (Plan, error) {
	p := &planner{Wish: wish, nic: EFA}
	if len(m.devices[EFA]) == 0 {
		p.nic = RDMA
	}
	accelerators, nics := m.devices[wish.Kind], m.devices[p.nic]
	switch {
	case len(accelerators) == 0:
		return Plan{}, fmt.Errorf("the machine has no %ss%s", kinds[wish.Kind].noun, m.hint)
	case wish.Count < 1 || wish.Count > len(accelerators):
		return Plan{}, fmt.Errorf("the machine has %s, so a pod can have from 1 to %d of them, not %d", count(len(accelerators), wish.Kind), len(accelerators), wish.Count)
	case len(nics) == 0:
		return Plan{}, fmt.Errorf("the machine has no usable EFA or other RDMA card to go with its %ss", kinds[wish.Kind].noun)
	}
	p.Plan.AcceleratorClass = cmp.Or(wish.AcceleratorClass, m.classes[wish.Kind], kinds[wish.Kind].class)
	p.NICClass = cmp.Or(wish.NICClass, kinds[p.nic].class)

	var flat bool
	p.layout, flat = choose(wish.Kind, wish.Count, accelerators, nics)
	groups, loose := p.cover(wish.Count)
	rails, err := p.rails(groups, wish.Count-loose)
	if err != nil {
		return Plan{}, err
	}
	if err := p.claim(groups, rails); err != nil {
		return Plan{}, err
	}
	p.describe(len(groups), rails, loose, flat)
	if p.level == numaNode && m.predicted && wish.Kind == GPU {
		p.caveat("the GPUs' driver has to publish %s, which older releases of NVIDIA's do not", numaNode.attribute)
	}
	return p.Plan, nil
}

// rails returns how many cards the pod gets in each of its groups. The number is the same in all of them, because NCCL
// aborts if peers' groups differ.
func (p *planner) rails(groups []group, accelerators int) (int, error) {
	byNICs := func(a, b group) int { return cmp.Compare(a.nics, b.nics) }
	fewest, most := slices.MinFunc(groups, byNICs).nics, slices.MaxFunc(groups, byNICs).nics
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
		return groups[0].share(accelerators), nil
	case fewest < most:
		p.caveat("one %s has only %s where another has %d, so each gets %d", p.noun, count(fewest, p.nic), most, fewest)
	}
	return fewest, nil
}

func (p *planner) claim(groups []group, rails int) error {
	accelerators := func(n int) claim.Request {
		return claim.Request{Kind: string(p.Kind), Class: p.Plan.AcceleratorClass, Count: strconv.Itoa(n)}
	}
	nics := claim.Request{Kind: string(p.nic), Class: p.NICClass, Count: strconv.Itoa(rails)}
	var wanted []claim.Group
	left := p.Count
	// Before it gives up on a node that lacks one group, the scheduler tries all the others in every order, which for
	// eight takes seconds. A pod that needs every group loses nothing by saying which NUMA node each is in.
	const quickToPermute = 4
	pin := len(groups) == len(p.groups) && len(groups) > quickToPermute &&
		!slices.ContainsFunc(groups, func(g group) bool { return g.numaNode == "" })
	for _, g := range groups {
		taken := min(left, g.accelerators)
		if p.attribute != "" && taken+rails > claim.MaxDevices {
			return fmt.Errorf("%s and %s in one %s are more than the %d devices of a claim, and a constraint cannot span claims",
				count(taken, p.Kind), count(rails, p.nic), p.noun, claim.MaxDevices)
		}
		if pin {
			nics.NUMANode = g.numaNode
		}
		wanted = append(wanted, claim.Group{Requests: []claim.Request{accelerators(taken), nics}, Match: p.attribute})
		if left -= taken; taken < g.accelerators && g.nics/rails < g.accelerators/taken {
			p.caveat("such pods use up the %ss of a %s before its %ss", kinds[p.nic].noun, cmp.Or(p.noun, "node"), kinds[p.Kind].noun)
		}
	}
	if left > 0 {
		wanted = append(wanted, claim.Group{Requests: []claim.Request{accelerators(left)}})
	}
	p.Claims = claim.Pack(wanted)
	return nil
}

func (p *planner) describe(groups, rails, loose int, flat bool) {
	p.Summary = count(p.Count, p.Kind) + " with " + count(groups*rails, p.nic)
	switch {
	case flat:
		p.Summary += "; all are equally near on this machine"
	case p.attribute == "":
		p.caveat("the %ss share neither a PCIe root nor a NUMA node with any %s, or their driver does not say so; nothing aligns them",
			kinds[p.Kind].noun, kinds[p.nic].noun)
	case groups == 1:
		p.Summary += ", in one " + p.noun
	default:
		p.Summary += fmt.Sprintf(", %d in each of %d %ss", rails, groups, p.noun)
	}
	if loose > 0 {
		p.caveat("%d of the %ss will have no %s in their %s", loose, kinds[p.Kind].noun, kinds[p.nic].noun, p.noun)
	}
}

func (p *planner) caveat(format string, args ...any) {
	p.Caveats = append(p.Caveats, fmt.Sprintf(format, args...))
}

func count(n int, kind Kind) string { return text.Count(n, kinds[kind].noun) }
