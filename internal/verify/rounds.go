package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/output/text"
	"github.com/fabricwire/fabricwire/internal/verify/plan"
	"github.com/fabricwire/fabricwire/internal/verify/report"
)

// nodePairsInFlight bounds the connections through the API server, at two for each pair.
const nodePairsInFlight = 64

// member is a card of the plan.
type member struct {
	site *site
	testedCard
}

func (m member) card() *report.Card { return &m.site.Cards[m.position] }
func (m member) kind() device.Type  { return m.make.Value().kind }
func (m member) String() string     { return m.site.Name + " " + m.card().Name }

// product is a kind of card in a kind of machine.
type product struct {
	machine, deviceID string
	kind              device.Type
}

// slot is the same for the cards that have one place in like nodes.
type slot struct {
	product
	rail, rails int
}

// model is the same for cards that should be equally fast. Its link is the fastest that any node has in
// the card's slot: storage cards may be slower by design, but a link that has trained down is a fault.
type model struct {
	product
	linkGbps float64
}

func (m member) slot() slot {
	made := m.make.Value()
	return slot{product{m.site.model, made.deviceID, made.kind}, m.card().Rail, made.rails}
}

// exerciser runs the rounds of a plan.
type exerciser struct {
	*run
	cards   []plan.Card
	members []member

	mu      sync.Mutex
	planner *plan.Planner
	// lost says why the pod of a site could no longer be reached.
	lost             map[*site]string
	finished, failed int
}

// exercise gives a verdict to each card that the pods hold, and returns the number of rounds.
func (r *run) exercise(ctx context.Context) int {
	x := r.newExerciser()
	for ctx.Err() == nil {
		pairs := x.planner.Next()
		if len(pairs) == 0 {
			break
		}
		x.finished, x.failed = 0, 0
		r.say("round %d: %s", x.planner.Rounds(), text.Count(len(pairs), "pair"))
		disjointly(x.meetings(pairs), nodePairsInFlight, func(m []plan.Pair) (int, int) { return x.cards[m[0].A].Node, x.cards[m[0].B].Node },
			func(m []plan.Pair) { x.hold(ctx, m, len(pairs)) })
	}
	x.conclude(x.planner.Judge())
	return x.planner.Rounds()
}

func (r *run) newExerciser() *exerciser {
	type fabric struct {
		zone, pool string
		kind       device.Type
	}
	fabrics, models, links := map[fabric]int{}, map[model]int{}, map[slot]float64{}
	count := 0
	for _, s := range r.sites {
		count += len(s.tested)
		for _, tested := range s.tested {
			place := member{s, tested}.slot()
			links[place] = max(links[place], tested.make.Value().linkGbps)
		}
	}
	x := &exerciser{run: r, cards: make([]plan.Card, 0, count), members: make([]member, 0, count), lost: map[*site]string{}}
	for node, s := range r.sites {
		for _, tested := range s.tested {
			m := member{s, tested}
			f := fabric{pool: m.card().Pool, kind: m.kind()}
			if f.kind == device.EFA {
				f.zone = s.Zone // EFA's packets do not leave their zone
			}
			x.members = append(x.members, m)
			x.cards = append(x.cards, plan.Card{
				Node: node, Rail: m.card().Rail, Rails: tested.make.Value().rails, AnyRail: f.kind == device.EFA,
				Fabric: numberOf(fabrics, f), Model: numberOf(models, model{m.slot().product, links[m.slot()]}),
			})
		}
	}
	x.planner = plan.New(x.cards, r.MinGbps)
	return x
}

func numberOf[K comparable](numbers map[K]int, key K) int {
	if _, seen := numbers[key]; !seen {
		numbers[key] = len(numbers)
	}
	return numbers[key]
}

// meetings groups pairs by their nodes. In each pair, A is on the node that comes first.
func (x *exerciser) meetings(pairs []plan.Pair) (meetings [][]plan.Pair) {
	numbers := map[[2]int]int{}
	for _, pair := range pairs {
		if x.cards[pair.A].Node > x.cards[pair.B].Node {
			pair.A, pair.B = pair.B, pair.A
		}
		n := numberOf(numbers, [2]int{x.cards[pair.A].Node, x.cards[pair.B].Node})
		if n == len(meetings) {
			meetings = append(meetings, nil)
		}
		meetings[n] = append(meetings[n], pair)
	}
	return meetings
}

// disjointly does each item, at most limit at once, and never two at once that share an end.
func disjointly[T any](items []T, limit int, ends func(T) (int, int), do func(T)) {
	busy, finished, active := map[int]bool{}, make(chan T), 0
	for items = slices.Clone(items); len(items) > 0 || active > 0; {
		next := -1
		if active < limit {
			next = slices.IndexFunc(items, func(item T) bool { a, b := ends(item); return !busy[a] && !busy[b] })
		}
		if next < 0 {
			a, b := ends(<-finished)
			busy[a], busy[b], active = false, false, active-1
			continue
		}
		item := items[next]
		copy(items[1:], items[:next])
		items = items[1:]
		a, b := ends(item)
		busy[a], busy[b], active = true, true, active+1
		go func() {
			do(item)
			finished <- item
		}()
	}
}

// unreachableError is the fault of a pod or of the way to it, and says nothing of any card.
type unreachableError struct {
	site *site
	error
}

// hold runs the pairs of one meeting. If a connection breaks, it makes one more attempt at those that are left.
func (x *exerciser) hold(ctx context.Context, pairs []plan.Pair, total int) {
	a, b := pairs[0].A, pairs[0].B
	var err error
	for range 2 {
		x.mu.Lock()
		gone := x.lost[x.members[a].site] != "" || x.lost[x.members[b].site] != ""
		x.mu.Unlock()
		if gone || ctx.Err() != nil {
			return
		}
		if pairs, err = x.meet(ctx, pairs, total); err == nil {
			return
		}
	}
	if unreachable, is := errors.AsType[unreachableError](err); is && ctx.Err() == nil {
		why := text.Clip(fmt.Sprint("the test pod was lost: ", unreachable.error), 400)
		x.notePod(unreachable.site, report.CausePod, why)
		x.mu.Lock()
		defer x.mu.Unlock()
		x.lost[unreachable.site] = why
		x.planner.Withdraw(slices.Index(x.sites, unreachable.site))
	}
}

func (x *exerciser) meet(ctx context.Context, pairs []plan.Pair, total int) (left []plan.Pair, failure error) {
	a, b := x.members[pairs[0].A].site, x.members[pairs[0].B].site
	sessions := map[*site]*session{}
	for _, s := range slices.Compact([]*site{a, b}) {
		c, err := x.connect(ctx, s)
		if err != nil {
			return pairs, unreachableError{s, err}
		}
		defer c.close()
		sessions[s] = c
	}
	// The programs poll, so each gets a whole core, which is two of the processors that Linux counts.
	limit := max(1, min(a.cpus, b.cpus)*len(sessions)/4)
	disjointly(pairs, limit, func(p plan.Pair) (int, int) { return p.A, p.B }, func(pair plan.Pair) {
		result, err := x.try(pair, sessions[a], sessions[b])
		x.mu.Lock()
		defer x.mu.Unlock()
		if err != nil {
			left, failure = append(left, pair), err
			return
		}
		x.planner.Record(result)
		if x.finished++; result.Failure != "" {
			x.failed++
		}
		x.mention("round %d: %d of %d pairs done, %d failed", x.planner.Rounds(), x.finished, total, x.failed)
	})
	return left, failure
}
