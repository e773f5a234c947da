// Package plan decides which cards to test against which, and what the results prove. It does no I/O.
//
// The first round pairs cards along each rail. Each later one gives every card that is still in doubt a new partner,
// one known to be good if there is any. So a cluster of any size takes at most Rounds rounds.
package plan

import (
	"cmp"
	"slices"
)

const (
	// Rounds is the most that a plan takes.
	Rounds = 3
	// manyNodes is the size from which a fabric in which no pair passes gets no second round. The pairs are
	// then too many to have failed by chance, and each costs a time-out.
	manyNodes = 8
)

// Card is what the plan knows of a card. The numbers only tell things apart.
type Card struct {
	// Node orders the nodes: neighbours are paired first.
	Node int
	// Fabric is the same for cards that should reach each other.
	Fabric int
	// Rail is its place among the node's Rails cards. On a node that has lost one, the later cards have moved up.
	Rail, Rails int
	// Model is the same for cards that should be equally fast.
	Model int
	// AnyRail is true if the fabric is sure to carry traffic between rails. Some rightly forbid it.
	AnyRail bool
}

// Pair has the indexes of two cards, or twice that of a card which sends to itself.
type Pair struct{ A, B int }

// Other returns a card's partner.
func (p Pair) Other(card int) int { return p.A + p.B - card }

// Result is what came of a pair that ran. One that could not be run has none.
type Result struct {
	Pair
	// Failure is empty if the data arrived.
	Failure      string
	Gbps, Micros float64
	// Starved is true if a program got too little processor time for a poor result to mean anything.
	Starved bool
}

// Planner hands out rounds and collects their results.
type Planner struct {
	cards   []Card
	fabrics []*fabric
	minGbps float64
	results []Result
	// history has the indexes of each card's results.
	history   [][]int32
	withdrawn map[int]bool
	// firstMedians are those of the first round that had a result of each class.
	firstMedians map[class]float64
	rounds       int
}

// fabric is the cards that should reach each other, in the order of their nodes and rails.
type fabric struct {
	cards []int
	nodes int
	// goal is the widest reach that a card can show in it.
	goal Reach
}

// New plans for these cards. A pair that is slower than minGbps does not pass.
func New(cards []Card, minGbps float64) *Planner {
	p := &Planner{
		cards: cards, minGbps: minGbps, history: make([][]int32, len(cards)),
		withdrawn: map[int]bool{}, firstMedians: map[class]float64{},
	}
	order := make([]int, len(cards))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(i, j int) int {
		a, b := cards[i], cards[j]
		return cmp.Or(a.Fabric-b.Fabric, a.Node-b.Node, a.Rail-b.Rail, i-j)
	})
	var f *fabric
	for n, i := range order {
		switch {
		case n == 0 || cards[order[n-1]].Fabric != cards[i].Fabric:
			f = &fabric{nodes: 1, goal: Itself}
			p.fabrics = append(p.fabrics, f)
		case cards[order[n-1]].Node != cards[i].Node:
			f.nodes, f.goal = f.nodes+1, OtherNode
		default:
			f.goal = max(f.goal, OwnNode)
		}
		f.cards = append(f.cards, i)
	}
	return p
}

// Record adds a result of the current round.
func (p *Planner) Record(r Result) {
	index := int32(len(p.results))
	p.results = append(p.results, r)
	p.history[r.A] = append(p.history[r.A], index)
	if r.B != r.A {
		p.history[r.B] = append(p.history[r.B], index)
	}
}

// Withdraw keeps a node out of later rounds, as when its pod has gone.
func (p *Planner) Withdraw(node int) { p.withdrawn[node] = true }

// Rounds returns how many have been handed out.
func (p *Planner) Rounds() int { return p.rounds }

// Next returns the pairs of the next round, or none if all is known that can be.
// A card is in several of them only where partners are scarce.
func (p *Planner) Next() (pairs []Pair) {
	if p.rounds == Rounds {
		return nil
	}
	known := p.weigh()
	for _, f := range p.fabrics {
		var own []Pair
		if p.rounds == 0 {
			own = p.alongRails(f)
		}
		if len(own) == 0 && !known.hopeless(f) {
			own = newMatching(known, f).pairs()
		}
		pairs = append(pairs, own...)
	}
	if len(pairs) > 0 {
		p.rounds++
	}
	return pairs
}

// alongRails pairs each node with its next neighbour on even rails, and with its previous one on odd rails.
// So the pairs also form a ring, which no split of the fabric can miss.
func (p *Planner) alongRails(f *fabric) (pairs []Pair) {
	for position, rail := range p.byRail(f.cards) {
		switch {
		case len(rail) == 3:
			// One node would be in every pair, and if it were slow, so would the median be.
			rail = []int{rail[0], rail[1], rail[1], rail[2], rail[2], rail[0]}
		case position%2 == 1:
			rail = append(rail[1:], rail[0])
		}
		for i := 0; i+1 < len(rail); i += 2 {
			if pair := (Pair{rail[i], rail[i+1]}); p.span(pair) == OtherNode {
				pairs = append(pairs, pair)
			}
		}
	}
	return pairs
}

// byRail splits cards into their rails, and keeps their order in each.
func (p *Planner) byRail(cards []int) (rails [][]int) {
	positions := map[int]int{}
	for _, card := range cards {
		position, seen := positions[p.cards[card].Rail]
		if !seen {
			position = len(rails)
			positions[p.cards[card].Rail], rails = position, append(rails, nil)
		}
		rails[position] = append(rails[position], card)
	}
	return rails
}

// span is the reach that a pair proves if it passes.
func (p *Planner) span(pair Pair) Reach {
	switch {
	case pair.A == pair.B:
		return Itself
	case p.cards[pair.A].Node == p.cards[pair.B].Node:
		return OwnNode
	}
	return OtherNode
}

// tries counts the results of a card with a partner.
func (p *Planner) tries(card, partner int) (n int) {
	for _, i := range p.history[card] {
		if p.results[i].Other(card) == partner {
			n++
		}
	}
	return n
}
