package report

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/output/terminal"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// mostUneventful is how many rows of a table may go to what is no fault of a node's own.
const mostUneventful = 64

var (
	styles = map[Verdict]terminal.Style{Failed: terminal.Bad, Slow: terminal.Bad, Unknown: terminal.Warning, Passed: terminal.Good}
	marks  = map[Verdict]byte{Failed: 'X', Slow: 'S', Unknown: '?', Passed: '.', NotTested: '-'}
)

// Print writes the problems, the grid of nodes by rails, and the findings with a summary.
func (r *Report) Print(w io.Writer) error {
	page := terminal.NewPage(w)
	var problems, grid table
	for _, node := range r.Nodes {
		problems.addProblems(node)
		grid.addGrid(node)
	}
	problems.print(page, "NODE", "CARD", "VERDICT", "CAUSE", "DETAIL")
	grid.print(page, "NODE", "POOL", "RAILS", "VERDICT", "GBIT/S", "SLOWEST", "LATENCY")
	if len(grid.rows) > 0 {
		page.Linef("Rails from 0: . passed  X failed  S slow  ? cannot tell  - not tested")
		page.Line()
	}
	if len(r.Findings) > 0 {
		finding.Section(page, "cluster", r.Findings)
		page.Line()
	}
	if len(r.Cordoned) > 0 {
		page.Linef("Cordoned %s: %s. Undo that with: fabricwire uncordon NODE CARD", text.Count(len(r.Cordoned), "card"), text.Some(r.Cordoned, 8))
	}
	page.Line(r.summary())
	return page.Flush()
}

func (r *Report) summary() terminal.Span {
	tally := r.Tally()
	counts := []string{fmt.Sprint(text.Count(tally[Passed], "card"), " passed")}
	for _, verdict := range []Verdict{Failed, Slow, Unknown, NotTested} {
		if tally[verdict] > 0 {
			counts = append(counts, fmt.Sprint(tally[verdict], " ", verdict.words()))
		}
	}
	style := terminal.Good
	if r.Failed() {
		style = terminal.Bad
	}
	return style.Of(fmt.Sprintf("%s, on %s in %s", strings.Join(counts, ", "), text.Count(len(r.Nodes), "node"), text.Count(r.Rounds, "round")))
}

func (v Verdict) words() string       { return strings.ReplaceAll(string(v), "-", " ") }
func (v Verdict) span() terminal.Span { return styles[v].Of(v.words()) }

// table shows every bad row first, and then only so many others.
type table struct {
	rows, uneventful [][]terminal.Span
	omitted          int
}

func (t *table) add(verdict Verdict, row ...terminal.Span) {
	switch {
	case verdict.Bad():
		t.rows = append(t.rows, row)
	case len(t.uneventful) < mostUneventful:
		t.uneventful = append(t.uneventful, row)
	default:
		t.omitted++
	}
}

func (t *table) print(page *terminal.Page, headings ...string) {
	if t.rows = append(t.rows, t.uneventful...); len(t.rows) == 0 {
		return
	}
	page.Table(headings, t.rows)
	if t.omitted > 0 {
		page.Linef("and %d more, none of them failed or slow; -o json has all", t.omitted)
	}
	page.Line()
}

// addProblems gives one row to all of a node's cards that share an outcome.
func (t *table) addProblems(node Node) {
	add := func(cards string, o Outcome) {
		t.add(o.Verdict, terminal.Normal.Of(node.Name), terminal.Normal.Of(cards), o.Verdict.span(), terminal.Normal.Of(string(o.Cause)), terminal.Normal.Of(o.Message))
	}
	var outcomes []Outcome
	names := map[Outcome][]string{}
	for _, card := range node.Cards {
		outcome := card.Outcome
		if outcome.Verdict == node.Verdict && slices.Contains([]Cause{CauseNode, CauseFabric, CauseCheck}, outcome.Cause) {
			outcome = node.Outcome
		}
		if outcome.Verdict == Passed && outcome.Message == "" {
			continue
		}
		if names[outcome] == nil {
			outcomes = append(outcomes, outcome)
		}
		names[outcome] = append(names[outcome], card.Name)
	}
	if len(node.Cards) == 0 {
		add("", node.Outcome)
	}
	slices.SortStableFunc(outcomes, func(a, b Outcome) int { return a.Verdict.Rank() - b.Verdict.Rank() })
	for _, outcome := range outcomes {
		if cards := names[outcome]; len(cards) > 1 && len(cards) == len(node.Cards) {
			add(fmt.Sprint("all ", len(cards)), outcome)
		} else {
			add(text.Some(cards, 1), outcome)
		}
	}
}

// addGrid gives a row to each of a node's pools.
func (t *table) addGrid(node Node) {
	for rest := node.Cards; len(rest) > 0; {
		pool, worst := rest[0].Pool, NotTested
		var rails []byte
		var speeds, latencies []float64
		for ; len(rest) > 0 && rest[0].Pool == pool; rest = rest[1:] {
			card := rest[0]
			if card.Rail == NoRail {
				continue
			}
			for len(rails) < card.Rail {
				rails = append(rails, ' ')
			}
			rails = append(rails, marks[card.Verdict])
			if card.Verdict.Rank() < worst.Rank() {
				worst = card.Verdict
			}
			if card.Gbps > 0 {
				speeds, latencies = append(speeds, card.Gbps), append(latencies, card.LatencyMicros)
			}
		}
		figures := []string{"", "", ""}
		if len(speeds) > 0 {
			figures = []string{Figure(median(speeds)), Figure(slices.Min(speeds)), Figure(median(latencies)) + " us"}
		}
		if len(rails) > 0 {
			t.add(worst, slices.Concat(terminal.Normal.Each(node.Name, pool, string(rails)), []terminal.Span{worst.span()}, terminal.Normal.Each(figures...))...)
		}
	}
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

// Round keeps three digits of a measurement.
func Round(value float64) float64 {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64)
	return rounded
}

// Figure writes those digits without an exponent.
func Figure(value float64) string { return strconv.FormatFloat(Round(value), 'f', -1, 64) }
