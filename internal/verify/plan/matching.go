package plan

import (
	"slices"
	"sort"
)

const (
	// mostUses bounds the length of a round in which a few good cards must serve many suspects.
	mostUses = 4
	// mostProbes bounds the search for one partner, which keeps a round's planning linear.
	mostProbes = 80
)

// matching finds a partner for each of a fabric's suspects, which are the cards that have not shown all the reach they could.
type matching struct {
	*evidence
	fabric *fabric
	// good cards have passed with somebody.
	good, suspects pool
	onNode         map[int][]int
	uses           map[int]int
}

// pool is cards to choose from.
type pool struct {
	all    queue
	onRail map[int]*queue
}

// queue is cards in the order of their nodes. Its cursor only advances, and so spreads the suspects over them.
type queue struct {
	cards  []int
	cursor int
}

func (p *pool) add(card, rail int) {
	if p.onRail == nil {
		p.onRail = map[int]*queue{}
	}
	if p.onRail[rail] == nil {
		p.onRail[rail] = &queue{}
	}
	p.all.cards, p.onRail[rail].cards = append(p.all.cards, card), append(p.onRail[rail].cards, card)
}

func newMatching(e *evidence, f *fabric) *matching {
	m := &matching{evidence: e, fabric: f, onNode: map[int][]int{}, uses: map[int]int{}}
	for _, card := range f.cards {
		c := e.cards[card]
		if e.withdrawn[c.Node] {
			continue
		}
		m.onNode[c.Node] = append(m.onNode[c.Node], card)
		if e.reach[card] > Nothing {
			m.good.add(card, c.Rail)
		}
		if e.reach[card] < f.goal && !e.convicted(card) {
			m.suspects.add(card, c.Rail)
		}
	}
	return m
}

func (m *matching) pairs() (pairs []Pair) {
	for _, card := range m.suspects.all.cards {
		if m.uses[card] > 0 {
			continue
		}
		if partner, found := m.partner(card); found {
			m.uses[card]++
			m.uses[partner]++
			pairs = append(pairs, Pair{card, partner})
		}
	}
	// A pair of good cards that failed is repeated, which tells a broken path from a passing fault.
	for _, card := range m.good.all.cards {
		for _, i := range m.history[card] {
			if r := m.results[i]; r.A == card && m.unexplained(r) && m.tries(r.A, r.B) == 1 && !m.withdrawn[m.cards[r.B].Node] {
				pairs = append(pairs, r.Pair)
			}
		}
	}
	return pairs
}

// partner returns the card that would tell most about a suspect.
func (m *matching) partner(card int) (int, bool) {
	c := m.cards[card]
	// Between nodes that are known to reach each other, a failure can only be the card's.
	for _, friend := range m.friends[c.Node] {
		if other, found := m.onNodeOf(friend, card, func(other int) bool {
			return m.cards[other].Rail == c.Rail && m.reach[other] > Nothing && m.uses[other] == 0
		}); found {
			return other, true
		}
	}
	if other, found := m.behind(m.good.onRail[c.Rail], card); found {
		return other, true
	}
	for _, q := range []*queue{m.good.onRail[c.Rail], &m.good.all} {
		for _, limit := range []int{1, mostUses} {
			if other, found := m.elsewhere(q, card, limit); found {
				return other, true
			}
		}
	}
	if m.reach[card] == Nothing {
		if other, found := m.elsewhere(m.suspects.onRail[c.Rail], card, 1); found {
			return other, true
		}
	}
	if len(m.history[card]) == 0 {
		if other, found := m.elsewhere(&m.suspects.all, card, 1); found {
			return other, true
		}
	}
	// Speeds on its own node would say nothing of a slow pair, which may have been chance.
	for _, i := range m.history[card] {
		r := m.results[i]
		if other := r.Other(card); r.Failure == "" && m.reach[other] == OtherNode && m.span(r.Pair) == OtherNode && !m.withdrawn[m.cards[other].Node] {
			return other, true
		}
	}
	return m.sibling(card)
}

// sibling looks on the card's own node: for a good card, then for any idle one, and last for the card itself.
func (m *matching) sibling(card int) (int, bool) {
	if m.reach[card] >= OwnNode {
		return 0, false
	}
	for _, suits := range []func(int) bool{
		func(other int) bool { return other != card && m.reach[other] > Nothing && m.uses[other] == 0 },
		func(other int) bool { return other != card && m.reach[other] > Nothing && m.uses[other] < mostUses },
		func(other int) bool { return other != card && m.uses[other] == 0 },
		func(other int) bool { return other == card },
	} {
		if other, found := m.onNodeOf(m.cards[card].Node, card, suits); found {
			return other, true
		}
	}
	return 0, false
}

func (m *matching) onNodeOf(node, card int, suits func(int) bool) (int, bool) {
	i := slices.IndexFunc(m.onNode[node], func(other int) bool { return suits(other) && m.tries(card, other) == 0 })
	if i < 0 {
		return 0, false
	}
	return m.onNode[node][i], true
}

// behind takes the nearest card of an earlier node, unless the suspect has already looked that way. Otherwise the
// last node of a group that reaches no other would meet only strangers.
func (m *matching) behind(q *queue, card int) (int, bool) {
	if q == nil {
		return 0, false
	}
	node := m.cards[card].Node
	earlier := sort.Search(len(q.cards), func(i int) bool { return m.cards[q.cards[i]].Node >= node })
	if earlier == 0 {
		return 0, false
	}
	other := q.cards[earlier-1]
	return other, m.uses[other] == 0 && !slices.ContainsFunc(m.history[card], func(i int32) bool {
		met := m.cards[m.results[i].Other(card)].Node
		return m.cards[other].Node <= met && met < node
	})
}

// elsewhere takes a card of another node that is in fewer than limit pairs. The second round looks
// next door, and the last at the far side of the cluster.
func (m *matching) elsewhere(q *queue, card, limit int) (int, bool) {
	if q == nil {
		return 0, false
	}
	node := m.cards[card].Node
	start := sort.Search(len(q.cards), func(i int) bool { return m.cards[q.cards[i]].Node > node })
	if m.rounds == Rounds-1 {
		start += len(q.cards) / 2
	}
	start = max(start, q.cursor)
	for i := start; i < start+min(len(q.cards), mostProbes); i++ {
		other := q.cards[i%len(q.cards)]
		if m.cards[other].Node != node && m.uses[other] < limit && m.tries(card, other) == 0 {
			q.cursor = i + 1
			return other, true
		}
	}
	return 0, false
}
