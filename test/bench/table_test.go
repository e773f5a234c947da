package bench

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
)

// row is one line of the table. A driver with no series gets a blank, which note explains.
type row struct {
	name, unit, note string
	own, floor, peer series
	ratios           []ratio
	// most is a target that every round must meet.
	most *float64
}

// ratio compares fabricwire's figures with others. Its median must not exceed limit, unless that is 0.
type ratio struct {
	to    string
	base  series
	limit float64
}

type table struct {
	peer string
	rows []row
}

func (t *table) add(r row) { t.rows = append(t.rows, r) }

// report adds a row whose targets are multiples of the floor's figure and of the peer's, or 0 for none.
func (b *bench) report(r row, all figures, timesFloor, timesPeer float64) {
	r.own, r.floor, r.peer = all[b.own], all[b.floor], all[b.peer]
	if r.most == nil && r.unit != "" {
		r.ratios = append(r.ratios, ratio{"floor", r.floor, timesFloor})
	}
	if timesPeer > 0 {
		r.ratios = append(r.ratios, ratio{cmp.Or(b.table.peer, "peer"), r.peer, timesPeer})
	}
	b.table.add(r)
}

// validate tells a measurement from a harness that measured nothing. Only a count or a share may be 0.
func (r row) validate() error {
	impossible := func(value float64) bool {
		return math.IsNaN(value) || math.IsInf(value, 0) || value < 0 || value == 0 && r.unit != "" && r.unit != "%"
	}
	if all := slices.Concat(r.own, r.floor, r.peer); len(r.own) == 0 || slices.ContainsFunc(all, impossible) {
		return fmt.Errorf("row %q has the figures %v", r.name, all)
	}
	return nil
}

// judge returns the row's last three cells.
func (r row) judge() []string {
	var ratios, targets, verdicts []string
	verdict := map[bool]string{true: "yes", false: "**no**"}
	for _, c := range r.ratios {
		met := "not run"
		if len(c.base) > 0 {
			each := r.own.over(c.base)
			ratios, met = append(ratios, each.format("×")+" "+c.to), verdict[each.quantile(0.5) <= c.limit]
		}
		if c.limit > 0 {
			targets, verdicts = append(targets, fmt.Sprintf("≤ %g× %s", c.limit, c.to)), append(verdicts, met)
		}
	}
	if r.most != nil {
		targets, verdicts = append(targets, fmt.Sprintf("≤ %g%s", *r.most, r.suffix())), append(verdicts, verdict[slices.Max(r.own) <= *r.most])
	}
	return []string{strings.Join(ratios, "; "), strings.Join(targets, "; "), strings.Join(verdicts, "; ")}
}

func (r row) suffix() string {
	if r.unit == "" || r.unit == "%" {
		return r.unit
	}
	return " " + r.unit
}

// String returns Markdown.
func (t table) String() string {
	var text strings.Builder
	line := func(cells ...string) {
		if t.peer == "" {
			cells = slices.Delete(cells, 3, 4)
		}
		fmt.Fprintf(&text, "| %s |\n", strings.Join(cells, " | "))
	}
	line("Measurement", "fabricwire", "Floor", t.peer, "Ratio", "Target", "Met")
	line(slices.Repeat([]string{"---"}, 7)...)
	var notes []string
	for _, r := range t.rows {
		if r.note != "" {
			if !slices.Contains(notes, r.note) {
				notes = append(notes, r.note)
			}
			r.name += fmt.Sprintf(" [%d]", slices.Index(notes, r.note)+1)
		}
		line(append([]string{r.name, r.own.format(r.suffix()), r.floor.format(r.suffix()), r.peer.format(r.suffix())}, r.judge()...)...)
	}
	text.WriteString("\nFigures are the median of the rounds, with their range. Ratios are taken round by round.\n\n")
	for i, note := range notes {
		fmt.Fprintf(&text, "%d. %s\n", i+1, note)
	}
	return text.String()
}

func TestTableJudgesRatiosByMedianAndLimitsByWorstRound(t *testing.T) {
	b := &bench{own: &driver{}, floor: &driver{}}
	b.report(row{name: "fast", unit: "ms"}, figures{b.own: {1.2, 40, 330}, b.floor: {1, 20, 300}}, 1.25, 0.1)
	b.report(row{name: "slow", unit: "ms", note: "Why."}, figures{b.own: {2, 4}, b.floor: {2, 2}}, 1.25, 0)
	b.report(row{name: "writes", most: new(0.0)}, figures{b.own: {0, 0, 1}}, 0, 0)
	for _, want := range []string{
		"| fast | 40 ms (1.20–330) | 20 ms (1–300) | 1.20× (1.10–2) floor | ≤ 1.25× floor; ≤ 0.1× peer | yes; not run |\n",
		"| slow [1] | 3 ms (2–4) | 2 ms | 1.50× (1–2) floor | ≤ 1.25× floor | **no** |\n",
		"| writes | 0 (0–1) |  |  | ≤ 0 | **no** |\n",
		"\n1. Why.\n",
	} {
		if !strings.Contains(b.table.String(), want) {
			t.Errorf("no line %q in:\n%s", want, b.table)
		}
	}
}
