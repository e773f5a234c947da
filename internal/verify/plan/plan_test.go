package plan

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

const soundGbps = 100

// world is a cluster whose faults are known.
type world struct {
	cards []Card
	// speed is 0 for a silent card.
	speed []float64
	// blocked says which pairs the network stops.
	blocked func(a, b Card) bool
	random  *rand.Rand
	minGbps float64
}

func newWorld(nodes, rails int, seed uint64) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, uint64(nodes))), blocked: func(Card, Card) bool { return false }}
	for i := range nodes * rails {
		w.cards, w.speed = append(w.cards, Card{Node: i / rails, Rail: i % rails, AnyRail: true}), append(w.speed, soundGbps)
	}
	return w
}

// spoil makes a share of the groups of that many cards silent, or every other one of them half as fast.
func (w *world) spoil(share float64, group int) {
	groups := len(w.cards) / group
	for n, g := range w.random.Perm(groups)[:int(share*float64(groups))] {
		for i := range group {
			w.speed[g*group+i] = float64(n%2) * soundGbps / 2
		}
	}
}

func (w *world) forbidCrossing() {
	for i := range w.cards {
		w.cards[i].AnyRail = false
	}
	w.blocked = func(a, b Card) bool { return a.Rail != b.Rail }
}

func (w *world) try(pair Pair) Result {
	r := Result{Pair: pair, Gbps: min(w.speed[pair.A], w.speed[pair.B]) * (0.9 + 0.2*w.random.Float64())}
	if r.Gbps == 0 || w.blocked(w.cards[pair.A], w.cards[pair.B]) {
		return Result{Pair: pair, Failure: "no answer"}
	}
	return r
}

func (w *world) verify() (Judgement, [][]Pair) {
	p := New(w.cards, w.minGbps)
	var rounds [][]Pair
	for pairs := p.Next(); pairs != nil; pairs = p.Next() {
		rounds = append(rounds, pairs)
		for _, pair := range pairs {
			p.Record(w.try(pair))
		}
	}
	return p.Judge(), rounds
}

func (w *world) truth(card int) State {
	switch w.speed[card] {
	case 0:
		return Bad
	case soundGbps:
		return Sound
	}
	return Slow
}

// picture has a word for each node, with a letter for each card.
func (w *world) picture(j Judgement) string {
	var out strings.Builder
	for i, v := range j.Cards {
		if i > 0 && w.cards[i].Node != w.cards[i-1].Node {
			out.WriteByte(' ')
		}
		out.WriteByte("-.Xs?!"[v.State])
	}
	return out.String()
}

// worldOf reads a picture of faults.
func worldOf(picture string) *world {
	nodes := strings.Fields(picture)
	w := newWorld(len(nodes), len(nodes[0]), 1)
	for i, letter := range strings.Join(nodes, "") {
		w.speed[i] = map[rune]float64{'.': soundGbps, 's': soundGbps / 2}[letter]
	}
	return w
}

func TestEveryBadCardIsFoundAndNoSoundOneBlamed(t *testing.T) {
	const rails = 32
	for nodes, seeds := range map[int]uint64{64: 10, 65: 10, 640: 2, 5000: 1} {
		for name, spoil := range map[string]func(*world){
			"1% of cards":    func(w *world) { w.spoil(0.01, 1) },
			"5% of cards":    func(w *world) { w.spoil(0.05, 1) },
			"5% of nodes":    func(w *world) { w.spoil(0.05, rails) },
			"adjacent nodes": func(w *world) { clear(w.speed[:nodes/20*rails]) },
			"separate rails": func(w *world) { w.forbidCrossing(); w.spoil(0.025, 1); w.spoil(0.025, rails) },
		} {
			t.Run(fmt.Sprint(nodes, " nodes, ", name), func(t *testing.T) {
				for seed := range seeds {
					w := newWorld(nodes, rails, seed)
					spoil(w)
					j, rounds := w.verify()
					for card, v := range j.Cards {
						if v.State != w.truth(card) {
							t.Fatalf("seed %d: %+v has state %d, want %d", seed, w.cards[card], v.State, w.truth(card))
						}
					}
					if len(rounds) > 3 || len(j.Broken)+len(j.Glitches) > 0 {
						t.Fatalf("seed %d: %d rounds, %d broken paths, %d glitches", seed, len(rounds), len(j.Broken), len(j.Glitches))
					}
					for n, pairs := range rounds {
						busy := make([]bool, len(w.cards))
						for _, pair := range pairs {
							if busy[pair.A] || busy[pair.B] || w.cards[pair.A].Rail != w.cards[pair.B].Rail {
								t.Fatalf("seed %d: %v of round %d shares a card or leaves its rail", seed, pair, n+1)
							}
							busy[pair.A], busy[pair.B] = true, true
						}
					}
				}
			})
		}
	}
}

func TestSmallClusters(t *testing.T) {
	for faults, want := range map[string]string{
		".": ".", "X": "!", "..": "..", "X.": "X.", "XX": "!!", "...": "...", "..X": "..X", ".s..": ".s..",
		". .": ". .", "X .": "X .", "X X": "! !", "X . .": "X . .", ". X .": ". X .", ". . X": ". . X",
		".. ..": ".. ..", "X. ..": "X. ..", ".. .s": ".. .s", "XX ..": "XX ..", ".. XX": ".. XX", "XX XX": "!! !!",
		"X. .X": "X. .X", "X. X.": "X. X.", ".. ss ..": ".. ss ..", "s . .": "s . .", ". . . . s": ". . . . s", ".. XX ..": ".. XX ..",
	} {
		w := worldOf(faults)
		if j, _ := w.verify(); w.picture(j) != want || len(j.Broken) > 0 {
			t.Errorf("%q is judged %q with %d broken paths, want %q", faults, w.picture(j), len(j.Broken), want)
		}
	}
}

func TestWhateverIsBrokenNoSoundCardIsBlamedAndNoSilentOnePasses(t *testing.T) {
	for seed := range uint64(3000) {
		w := newWorld(1+int(seed%7), 1+int(seed/7%4), seed)
		if seed%3 == 0 {
			w.forbidCrossing()
		}
		w.spoil(w.random.Float64(), 1)
		j, _ := w.verify()
		for card, v := range j.Cards {
			if w.truth(card) == Sound && j.blames(card) || w.truth(card) == Bad && v.State == Sound || v.State == Untested {
				t.Fatalf("seed %d: cards with speeds %v are judged %q", seed, w.speed, w.picture(j))
			}
		}
	}
}

func TestASoundClusterTakesOneRound(t *testing.T) {
	if _, rounds := newWorld(64, 32, 1).verify(); len(rounds) != 1 || len(rounds[0]) != 64*32/2 {
		t.Errorf("it takes %d", len(rounds))
	}
}

func TestFaultsOfTheNetworkBlameNoCard(t *testing.T) {
	between := func(a, b Card) bool { return a.Node != b.Node }
	for name, c := range map[string]struct {
		faults string
		change func(*world)
		want   string
		rounds int
		broken bool
	}{
		"two nodes that only reach themselves": {".. ..", func(w *world) { w.blocked = between }, "!! !!", 3, false},
		"many nodes that reach nothing":        {". . . . . . . .", func(w *world) { w.blocked = between }, "! ! ! ! ! ! ! !", 1, false},
		"two nodes with separate rails":        {"X. ..", (*world).forbidCrossing, "?. ?.", 3, false},
		"a floor that nothing reaches":         {".. ..", func(w *world) { w.minGbps = 2 * soundGbps }, "!! !!", 3, false},
		"two halves": {".. .. .. .. .. .. .. ..", func(w *world) {
			w.blocked = func(a, b Card) bool { return a.Node/4 != b.Node/4 }
		}, ".. .. .. .. .. .. .. ..", 3, true},
	} {
		w := worldOf(c.faults)
		c.change(w)
		if j, rounds := w.verify(); w.picture(j) != c.want || len(rounds) != c.rounds || (len(j.Broken) > 0) != c.broken {
			t.Errorf("%s: judged %q in %d rounds, with %d broken paths", name, w.picture(j), len(rounds), len(j.Broken))
		}
	}
}

func TestGroupsThatDoNotReachEachOtherHaveNoBadCard(t *testing.T) {
	check := func(rails int, groups []int) {
		t.Helper()
		w := newWorld(len(groups), rails, 1)
		w.blocked = func(a, b Card) bool { return groups[a.Node] != groups[b.Node] }
		if j, _ := w.verify(); strings.ContainsAny(w.picture(j), "Xs") {
			t.Fatalf("sound nodes in the groups %v are judged %q", groups, w.picture(j))
		}
	}
	for _, rails := range []int{1, 2, 8} {
		for first := 3; first < 12; first++ {
			for second := 3; second < 12; second++ {
				check(rails, append(make([]int, first), slices.Repeat([]int{1}, second)...))
			}
		}
		// Nodes that are named after their addresses come in any order.
		for seed := range uint64(100) {
			groups := slices.Repeat([]int{0, 1}, 32)
			rand.New(rand.NewPCG(seed, 0)).Shuffle(len(groups), func(i, j int) { groups[i], groups[j] = groups[j], groups[i] })
			check(rails, groups)
		}
	}
}

func TestCardsThatHaveMovedUpAreNotBlamedWhereRailsAreSeparate(t *testing.T) {
	w := worldOf("... ... ... ... ... ...")
	w.cards, w.speed = w.cards[:len(w.cards)-1], w.speed[:len(w.cards)-1]
	w.forbidCrossing()
	for i := range w.cards {
		w.cards[i].Rails = 3 - w.cards[i].Node/5
	}
	// The last node lacks its first card.
	w.blocked = func(a, b Card) bool { return a.Rail-a.Rails != b.Rail-b.Rails }
	if j, _ := w.verify(); w.picture(j) != "... ... ... ... ... ??" {
		t.Errorf("they are judged %q", w.picture(j))
	}
}

func TestASilentCardIsNotTriedOnceItIsCertain(t *testing.T) {
	w := worldOf("X. ..")
	if j, rounds := w.verify(); w.picture(j) != "X. .." || len(rounds) != 2 {
		t.Errorf("they are judged %q in %d rounds", w.picture(j), len(rounds))
	}
}

func TestOneFailureBlamesNobody(t *testing.T) {
	w := worldOf(".. .. .. ..")
	p := New(w.cards, 0)
	first := p.Next()
	p.Record(Result{Pair: first[0], Failure: "no answer"})
	for _, pair := range first[1:] {
		p.Record(w.try(pair))
	}
	if got := w.picture(p.Judge()); got != "?. ?. .. .." {
		t.Errorf("after one round they are judged %q", got)
	}
	for pairs := p.Next(); pairs != nil; pairs = p.Next() {
		for _, pair := range pairs {
			p.Record(w.try(pair))
		}
	}
	if j := p.Judge(); w.picture(j) != ".. .. .. .." || len(j.Broken) != 0 || len(j.Glitches) != 1 {
		t.Errorf("they are judged %q, with %d broken paths and %d glitches", w.picture(j), len(j.Broken), len(j.Glitches))
	}
}

func TestABadPartnerIsNoWitness(t *testing.T) {
	// The first card meets the silent one, and is then slow by chance with the only other, once or every time.
	for lastSlow, want := range map[int]string{2: ".. X.", 3: "?. X."} {
		w := worldOf(".. X.")
		p := New(w.cards, 0)
		for pairs := p.Next(); pairs != nil; pairs = p.Next() {
			for _, pair := range pairs {
				r := w.try(pair)
				if (pair.A == 0 || pair.B == 0) && p.Rounds() <= lastSlow {
					r.Gbps /= 2
				}
				p.Record(r)
			}
		}
		if got := w.picture(p.Judge()); got != want {
			t.Errorf("they are judged %q, want %q", got, want)
		}
	}
}

func TestOneLuckyPairMakesNobodySlow(t *testing.T) {
	w := worldOf(".. ..")
	p := New(w.cards, 0)
	for pairs := p.Next(); pairs != nil; pairs = p.Next() {
		for i, pair := range pairs {
			r := w.try(pair)
			if i == 0 && p.Rounds() == 1 {
				r.Gbps *= 3
			}
			p.Record(r)
		}
	}
	if got := w.picture(p.Judge()); got != ".. .." {
		t.Errorf("they are judged %q", got)
	}
}

func TestAWithdrawnNodeIsLeftAloneAndItsPartnersAreStillTested(t *testing.T) {
	w := worldOf(".. .. .. ..")
	p := New(w.cards, 0)
	for pairs := p.Next(); pairs != nil; pairs = p.Next() {
		for _, pair := range pairs {
			if w.cards[pair.A].Node != 1 && w.cards[pair.B].Node != 1 {
				p.Record(w.try(pair))
			} else if p.Withdraw(1); p.Rounds() > 1 {
				t.Errorf("round %d has %v", p.Rounds(), pair)
			}
		}
	}
	if got := w.picture(p.Judge()); got != ".. -- .. .." {
		t.Errorf("they are judged %q", got)
	}
}

func TestFabricsAndModelsAreKeptApart(t *testing.T) {
	w := worldOf(".. .. .. ss ss .. ..")
	for i := range w.cards {
		c := &w.cards[i]
		c.Fabric, c.Model = c.Node/5, int(w.speed[i])
	}
	w.blocked = func(a, b Card) bool { return a.Fabric != b.Fabric }
	j, _ := w.verify()
	if slices.ContainsFunc(j.Cards, func(v Verdict) bool { return v.Reach != OtherNode }) || len(j.Broken)+len(j.Glitches) > 0 {
		t.Errorf("they are judged %q, with %d broken paths and %d glitches", w.picture(j), len(j.Broken), len(j.Glitches))
	}
}

// BenchmarkPlan shows time and memory for each card, which stay level if they grow linearly.
func BenchmarkPlan(b *testing.B) {
	for _, nodes := range []int{64, 640, 5000} {
		b.Run(fmt.Sprint(nodes, " nodes"), func(b *testing.B) {
			w := newWorld(nodes, 32, 1)
			w.spoil(0.05, 1)
			b.ReportAllocs()
			for b.Loop() {
				w.verify()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(w.cards)), "ns/card")
		})
	}
}
