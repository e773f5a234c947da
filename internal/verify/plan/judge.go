package plan

import "slices"

// State is what the results prove of a card.
type State uint8

// The states.
const (
	// Untested cards have no result.
	Untested State = iota
	Sound
	// Bad and Slow cards have failed with two partners that have done better otherwise, or with one and with themselves.
	Bad
	Slow
	// Doubtful cards have failed, but the fault may be their partners' or the path's.
	Doubtful
	// Isolated cards are doubtful ones in a fabric in which no pair passes.
	Isolated
)

// Verdict is the judgement of one card.
type Verdict struct {
	State State
	Reach Reach
	// Best is the fastest of the card's farthest results in which data moved, if it has any.
	Best *Result
	// Median is the speed that was expected of Best, or 0.
	Median float64
	// Against are the results that it did not pass. A Sound card has none.
	Against []*Result
}

// Judgement is all that the results prove.
type Judgement struct {
	// Cards has a verdict for each of the plan's cards.
	Cards []Verdict
	// Broken are failures of pairs whose cards are not at fault, and which no chance explains. Glitches are
	// the other such pairs: they failed once, or were only slow.
	Broken, Glitches []*Result
}

// Judge can be called after any round.
func (p *Planner) Judge() Judgement {
	e := p.weigh()
	j := Judgement{Cards: make([]Verdict, len(p.cards))}
	e.judgeCards(&j)
	// Where groups of nodes do not reach each other, a sound node may have met only those of another group.
	if e.split = e.judgePaths(&j); len(e.split) > 0 {
		e.judgeCards(&j)
	}
	return j
}

func (e *evidence) judgeCards(j *Judgement) {
	for _, f := range e.fabrics {
		reached := false
		for _, card := range f.cards {
			j.Cards[card] = e.judge(card, f.goal)
			reached = reached || e.reach[card] == f.goal
		}
		for _, card := range f.cards {
			j.excuse(card)
		}
		for _, card := range f.cards {
			if v := &j.Cards[card]; v.State == Doubtful && !reached {
				v.State = Isolated
			}
		}
	}
}

func (e *evidence) judge(card int, goal Reach) Verdict {
	v := Verdict{Reach: e.reach[card]}
	var witnesses []int
	moved := false
	for _, i := range e.history[card] {
		r := &e.results[i]
		if r.Failure == "" && (v.Best == nil || e.better(r, v.Best)) {
			v.Best, v.Median = r, e.median(r.Pair)
		}
		if v.Reach == goal || e.passed(*r) {
			continue
		}
		v.Against, moved = append(v.Against, r), moved || r.Failure == ""
		if other := r.Other(card); e.counts(*r) && (other == card || e.reach[other] > v.Reach) && !slices.Contains(witnesses, other) {
			witnesses = append(witnesses, other)
		}
	}
	switch {
	case len(e.history[card]) == 0:
	case len(v.Against) == 0:
		v.State = Sound
	case len(witnesses) < 2:
		v.State = Doubtful
	case moved:
		v.State = Slow
	default:
		v.State = Bad
	}
	return v
}

func (e *evidence) better(a, b *Result) bool {
	if spanA, spanB := e.span(a.Pair), e.span(b.Pair); spanA != spanB {
		return spanA > spanB
	}
	return a.Gbps > b.Gbps
}

func (j *Judgement) blames(card int) bool {
	return j.Cards[card].State == Bad || j.Cards[card].State == Slow
}

// excuse clears a card that has passed with somebody, and failed only with cards that are to blame.
func (j *Judgement) excuse(card int) {
	v := &j.Cards[card]
	if v.State == Doubtful && v.Reach > Nothing && !slices.ContainsFunc(v.Against, func(r *Result) bool { return !j.blames(r.Other(card)) }) {
		v.State, v.Against = Sound, nil
	}
}

// judgePaths returns the fabrics that are split.
func (e *evidence) judgePaths(j *Judgement) (split map[int]bool) {
	split = map[int]bool{}
	var failed []*Result
	byCards, byNodes := map[Pair]int{}, map[Pair]int{}
	nodesOf := func(r *Result) Pair {
		a, b := e.cards[r.A].Node, e.cards[r.B].Node
		return Pair{min(a, b), max(a, b)}
	}
	for i := range e.results {
		r := &e.results[i]
		switch {
		case j.Cards[r.A].State != Sound || j.Cards[r.B].State != Sound || !e.counts(*r):
		case r.Failure == "":
			j.Glitches = append(j.Glitches, r)
		default:
			byNodes[nodesOf(r)]++
			if byCards[r.Pair]++; byCards[r.Pair] == 1 {
				failed = append(failed, r)
			}
		}
	}
	for _, r := range failed {
		strangers := e.strangers(r.Pair)
		if strangers {
			split[e.cards[r.A].Fabric] = true
		}
		if byCards[r.Pair] > 1 || strangers && byNodes[nodesOf(r)] > 1 {
			j.Broken = append(j.Broken, r)
		} else {
			j.Glitches = append(j.Glitches, r)
		}
	}
	return split
}
