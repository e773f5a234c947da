package soak_test

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// step is a fault, and perhaps a second that strikes while the first lasts.
type step []fault

func (s step) has(property func(fault) bool) bool { return slices.ContainsFunc(s, property) }

func restartsPlugin(f fault) bool { return f.restartsPlugin }
func cutsNRI(f fault) bool        { return f.restartsPlugin || f.cutsNRI }

// plan spreads count faults over two stretches, with every kind at least once. The last stretch lets one process
// live, or its restarts would hide a leak.
func plan(random *rand.Rand, count int) (first, last []step) {
	sparing := slices.DeleteFunc(slices.Clone(faults), restartsPlugin)
	count = max(count, len(faults))
	inLast := max(len(sparing), count/4)
	return nest(random, deal(random, faults, count-inLast)), nest(random, deal(random, sparing, inLast))
}

// deal takes each kind once, as far as count goes, and then in proportion to the weights.
func deal(random *rand.Rand, kinds []fault, count int) (deck []fault) {
	dealt := make([]int, len(kinds))
	for range count {
		next := 0
		for i, kind := range kinds {
			if dealt[i]*kinds[next].weight < dealt[next]*kind.weight {
				next = i
			}
		}
		dealt[next]++
		deck = append(deck, kinds[next])
	}
	random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	return deck
}

// nest puts each fault that can go inside the one before it there. A plugin that is down cannot be killed again.
func nest(random *rand.Rand, deck []fault) (steps []step) {
	for _, f := range deck {
		last := len(steps) - 1
		if last >= 0 && len(steps[last]) == 1 && f.nests && (!f.restartsPlugin || !steps[last].has(restartsPlugin)) && random.IntN(4) > 0 {
			steps[last] = append(steps[last], f)
		} else {
			steps = append(steps, step{f})
		}
	}
	return steps
}

func TestAPlanHasEveryKindAndEndsWithoutRestarts(t *testing.T) {
	for count, atLeast := range map[int]int{len(faults): 1, 200: 3} {
		first, last := plan(rand.New(rand.NewPCG(1, 0)), count)
		all := slices.Concat(slices.Concat(first...), slices.Concat(last...))
		if len(all) != count {
			t.Errorf("a plan for %d faults has %d", count, len(all))
		}
		for _, kind := range faults {
			if got := len(slices.DeleteFunc(slices.Clone(all), func(f fault) bool { return f.name != kind.name })); got < atLeast {
				t.Errorf("a plan for %d faults has %q %d times", count, kind.name, got)
			}
		}
		if slices.ContainsFunc(slices.Concat(last...), restartsPlugin) {
			t.Errorf("a plan for %d faults restarts the plugin in its last stretch", count)
		}
	}
}
