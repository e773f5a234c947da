package terminal

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/fabricwire/fabricwire/internal/output/text"
)

// Style is a look, as its SGR parameter. It only ever repeats what the words say.
type Style string

// The styles.
const (
	Normal  Style = ""
	Heading Style = "1"
	Bad     Style = "31"
	Good    Style = "32"
	Warning Style = "33"
)

// Span is text in one style. The text may come from anyone.
type Span struct {
	style Style
	text  string
}

// Of returns words in this style.
func (s Style) Of(words string) Span { return Span{s, text.Plain(words)} }

// Each returns a row of cells in this style.
func (s Style) Each(cells ...string) []Span {
	row := make([]Span, len(cells))
	for i, cell := range cells {
		row[i] = s.Of(cell)
	}
	return row
}

// Text returns formatted words in no style.
func Text(format string, args ...any) Span { return Normal.Of(fmt.Sprintf(format, args...)) }

// Page collects lines until Flush writes them.
type Page struct {
	w      io.Writer
	colour bool
	out    strings.Builder
}

// NewPage returns a page that will be written to w.
func NewPage(w io.Writer) *Page { return &Page{w: w, colour: takesColour(w)} }

// Line adds one line, whatever the spans hold.
func (p *Page) Line(spans ...Span) {
	for _, span := range spans {
		if p.colour && span.style != Normal && span.text != "" {
			span.text = "\x1b[" + string(span.style) + "m" + span.text + "\x1b[0m"
		}
		p.out.WriteString(span.text)
	}
	p.out.WriteByte('\n')
}

// Linef adds a line in no style.
func (p *Page) Linef(format string, args ...any) { p.Line(Text(format, args...)) }

// Table adds a column for each heading, with "-" for an empty cell. Cells beyond
// the headings are left out. text/tabwriter would count colours as width.
func (p *Page) Table(headings []string, rows [][]Span) {
	const gap = 2
	rows = append([][]Span{Heading.Each(headings...)}, rows...)
	widths := make([]int, len(headings))
	for _, row := range rows {
		for i := range widths {
			widths[i] = max(widths[i], utf8.RuneCountInString(row[i].text))
		}
	}
	for _, row := range rows {
		var line []Span
		padding := 0
		for i, width := range widths {
			cell := Span{row[i].style, cmp.Or(row[i].text, "-")}
			line = append(line, Span{text: strings.Repeat(" ", padding)}, cell)
			padding = width + gap - utf8.RuneCountInString(cell.text)
		}
		p.Line(line...)
	}
}

// Flush writes the page.
func (p *Page) Flush() error {
	defer p.out.Reset()
	_, err := io.WriteString(p.w, p.out.String())
	return err
}
