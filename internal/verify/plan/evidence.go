package plan

import "slices"

// SlowShare is the part of its peers' median below which a pair is slow.
const SlowShare = 0.7

// Reach is the farthest partner with which a card has passed.
type Reach uint8

// The reaches, from the least.
const (
	Nothing Reach = iota
	Itself
	OwnNode
	OtherNode
)

// class is the pairs whose speeds can be compared.
type class struct {
	model int
	span  Reach
}

// evidence is what the results so far show.
type evidence struct {
	*Planner
	medians map[class]float64
	reach   []Reach
	// crossing has the fabrics in which data has moved between rails.
	crossing map[int]bool
	// friends has, for each node, the others with which one of its cards has passed.
	friends map[int][]int
	// split has the fabrics in which sound nodes are known not to reach each other. Only Judge finds them.
	split map[int]bool
}

func (p *Planner) weigh() *evidence {
	e := &evidence{Planner: p, medians: p.medians(), reach: make([]Reach, len(p.cards)), crossing: map[int]bool{}, friends: map[int][]int{}}
	for _, r := range p.results {
		a, b := p.cards[r.A], p.cards[r.B]
		if r.Failure == "" && a.Rail != b.Rail && a.Rails == b.Rails {
			e.crossing[a.Fabric] = true
		}
		if !e.passed(r) {
			continue
		}
		span := p.span(r.Pair)
		e.reach[r.A], e.reach[r.B] = max(e.reach[r.A], span), max(e.reach[r.B], span)
		if span == OtherNode && !slices.Contains(e.friends[a.Node], b.Node) {
			e.friends[a.Node], e.friends[b.Node] = append(e.friends[a.Node], b.Node), append(e.friends[b.Node], a.Node)
		}
	}
	return e
}

// medians gives each class the median of its cards' best speeds. Where there are two middle values, the first
// round takes the higher, so that one slow pair of two is tested again. Later rounds take the lower, so that one
// lucky pair blames nobody. A median never rises, since a card that has passed is not tested again.
func (p *Planner) medians() map[class]float64 {
	speeds := map[class][]float64{}
	for card, history := range p.history {
		var best [OtherNode + 1]float64
		for _, i := range history {
			if r := p.results[i]; r.Failure == "" && p.cards[r.A].Model == p.cards[r.B].Model {
				best[p.span(r.Pair)] = max(best[p.span(r.Pair)], r.Gbps)
			}
		}
		for _, span := range []Reach{OwnNode, OtherNode} {
			if c := (class{p.cards[card].Model, span}); best[span] > 0 {
				speeds[c] = append(speeds[c], best[span])
			}
		}
	}
	medians := map[class]float64{}
	for c, all := range speeds {
		slices.Sort(all)
		if first, known := p.firstMedians[c]; known {
			medians[c] = min(first, all[(len(all)-1)/2])
		} else {
			medians[c], p.firstMedians[c] = all[len(all)/2], all[len(all)/2]
		}
	}
	return medians
}

// median is the speed to expect of a pair, or 0 if there is nothing to compare it with.
func (e *evidence) median(pair Pair) float64 {
	span := e.span(pair)
	return min(e.medians[class{e.cards[pair.A].Model, span}], e.medians[class{e.cards[pair.B].Model, span}])
}

func (e *evidence) passed(r Result) bool {
	return r.Failure == "" && r.Gbps >= max(e.minGbps, SlowShare*e.median(r.Pair))
}

// counts reports whether a result speaks against its cards. A failure does not if the network may rightly have
// stopped it: between rails on a fabric that may forbid that, or between strangers on one that is split.
func (e *evidence) counts(r Result) bool {
	a, b := e.cards[r.A], e.cards[r.B]
	switch {
	case e.passed(r), r.Starved:
		return false
	case r.Failure == "":
		return true
	case e.split[a.Fabric] && e.strangers(r.Pair):
		return false
	}
	return a.Rail == b.Rail && a.Rails == b.Rails || a.AnyRail || e.crossing[a.Fabric]
}

// strangers reports whether a pair is on two nodes between which nothing has passed.
func (e *evidence) strangers(pair Pair) bool {
	a, b := e.cards[pair.A].Node, e.cards[pair.B].Node
	return a != b && !slices.Contains(e.friends[a], b)
}

// convicted reports whether another round could tell no more of a card: it has been silent with two good
// cards, on nodes that its own node reaches.
func (e *evidence) convicted(card int) bool {
	witnesses := 0
	for _, i := range e.history[card] {
		if r := e.results[i]; r.Failure != "" && e.counts(r) && e.reach[r.Other(card)] == OtherNode && !e.strangers(r.Pair) {
			witnesses++
		}
	}
	return witnesses >= 2
}

// unexplained reports whether no data moved between two cards that have each passed otherwise.
func (e *evidence) unexplained(r Result) bool {
	return r.Failure != "" && e.counts(r) && e.reach[r.A] > Nothing && e.reach[r.B] > Nothing
}

// hopeless reports whether a large fabric has been tested and no pair has passed.
func (e *evidence) hopeless(f *fabric) bool {
	tested := 0
	for _, card := range f.cards {
		if e.reach[card] > Nothing {
			return false
		}
		tested += min(1, len(e.history[card]))
	}
	return f.nodes >= manyNodes && 2*tested > len(f.cards)
}
