package source

import (
	"cmp"
	"slices"
	"strings"
)

// A splice replaces a span of a document's text.
type splice struct {
	start, end int
	text       string
}

// A splicer translates an Edit, which is about Nodes, into splices. Nodes that share their text share a splice.
type splicer struct {
	style
	text, newline string
	root          *syntax
	removed       map[*entry]bool
	added         map[*syntax][]*Node
	before        map[*syntax]*entry
	overrides     map[*entry][]*Node // aliases that need other new fields than their anchor
	splices       []splice
}

func newSplicer(e *Edit, st style) *splicer {
	s := &splicer{
		style: st, text: e.doc.text, newline: e.doc.newline, root: e.doc.Root.syntax,
		removed: map[*entry]bool{}, added: map[*syntax][]*Node{}, before: map[*syntax]*entry{}, overrides: map[*entry][]*Node{},
	}
	for n := range e.removed {
		s.removed[n.entry] = true
	}
	for _, n := range e.targets {
		first, shared := s.added[n.syntax]
		switch {
		case !shared:
			s.added[n.syntax] = e.added[n]
			// New fields must follow a merge key, or kubectl lets it override them.
			if before := e.before[n]; before != nil && !slices.ContainsFunc(n.syntax.entries, (*entry).isMerge) {
				s.before[n.syntax] = before.entry
			}
		case n.Kind == Mapping && n.entry != nil && n.entry.value.alias != nil && st.flow(Map(first...)) != st.flow(Map(e.added[n]...)):
			s.overrides[n.entry] = e.added[n]
		}
	}
	return s
}

func (s *splicer) apply() string {
	s.collection(s.root, 0)
	slices.SortStableFunc(s.splices, func(a, b splice) int { return cmp.Compare(a.start, b.start) })
	var out strings.Builder
	at := 0
	for _, sp := range s.splices {
		out.WriteString(s.text[at:max(at, sp.start)])
		out.WriteString(sp.text)
		at = max(at, sp.end)
	}
	return out.String() + s.text[at:]
}

func (s *splicer) replace(start, end int, text string) {
	s.splices = append(s.splices, splice{start, max(start, end), text})
}

// collection splices c from the inside out, so that insertions at one offset come out in the order of nesting.
// The entry that holds c starts at outer.
func (s *splicer) collection(c *syntax, outer int) {
	var kept []*entry
	for _, e := range c.entries {
		if s.removed[e] {
			continue
		}
		kept = append(kept, e)
		s.collection(e.value, e.start)
		if fields := s.overrides[e]; fields != nil {
			alias := s.text[e.value.start:e.value.end]
			s.replace(e.value.start, e.value.end, "{<<: "+alias+", "+strings.Join(s.flowEntries(Mapping, fields), ", ")+"}")
		}
	}
	switch {
	case len(kept) == len(c.entries) && s.added[c] == nil:
	case c.flow:
		s.flowCollection(c, kept)
	default:
		s.blockCollection(c, kept, outer)
	}
}

func (s *splicer) blockCollection(c *syntax, kept []*entry, outer int) {
	first, last := c.entries[0], c.entries[len(c.entries)-1]
	indent := indentAt(s.text, first.start)
	added := s.block(c.kind, s.added[c])
	if len(kept) == 0 {
		if added == nil {
			added = []string{s.step + s.flow(&Node{Kind: c.kind})}
		}
		s.cutInLine(c.entries, lineEnd(s.text, last.end), indent, strings.Join(added, s.newline+indent))
		return
	}
	rest := c.entries
	if leading := slices.Index(rest, kept[0]); leading > 0 && !startsLine(s.text, first.start) {
		// The first entry shares its line with a dash, which the first one left has to move up to.
		s.cutInLine(rest[:leading], kept[0].start, indent, "")
		rest = rest[leading:]
	}
	previous := outer
	for i, e := range rest {
		switch {
		case s.removed[e]:
			s.cutLines(e, e.end)
		case e == s.before[c] && (i > 0 || startsLine(s.text, first.start)):
			at := s.aboveComments(e.start, previous)
			s.replace(at, at, s.lines(indent, added))
			added = nil
		}
		previous = e.end
	}
	if added != nil {
		at, text := nextLine(s.text, last.end), s.lines(indent, added)
		if !isBreak(s.text[at-1]) {
			text = s.newline + strings.TrimSuffix(text, s.newline)
		}
		s.replace(at, at, text)
	}
}

func (s *splicer) flowCollection(c *syntax, kept []*entry) {
	added := s.flowEntries(c.kind, s.added[c])
	tail := 0 // where the entries after the last one kept begin
	if len(kept) == 0 {
		at := min(c.body+1, len(s.text))
		s.replace(at, at, strings.Join(added, ", "))
	} else {
		last := kept[len(kept)-1]
		tail = last.end
		separator := ", "
		if startsLine(s.text, last.start) {
			separator = "," + s.newline + indentAt(s.text, last.start)
		}
		if added = append([]string{""}, added...); len(added) > 1 {
			s.replace(tail, tail, strings.Join(added, separator))
		}
		if comma := s.commaAfter(last); comma >= 0 && s.commaAfter(c.entries[len(c.entries)-1]) < 0 {
			s.replace(comma, comma+1, "")
		}
	}
	for _, e := range c.entries {
		if s.removed[e] {
			s.cutFlowEntry(e, e.start >= tail)
		}
	}
}

func (s *splicer) commaAfter(e *entry) int {
	if at := nextToken(s.text, e.end); has(s.text, at, ',') {
		return at
	}
	return -1
}

func (s *splicer) cutFlowEntry(e *entry, inTail bool) {
	end := max(e.end, s.commaAfter(e)+1)
	after := skipBlanks(s.text, end)
	endsLine := after == len(s.text) || isBreak(s.text[after]) || s.text[after] == '#'
	start := e.start
	switch {
	case endsLine && startsLine(s.text, start):
		s.cutLines(e, end)
		return
	case inTail || endsLine:
		start = skipBlanksBack(s.text, start)
	default:
		end = after
	}
	text := ""
	if comments := s.comments([]*entry{e}, end); comments != nil {
		indent := indentAt(s.text, e.start)
		text = s.newline + s.lines(indent, comments) + indent
	}
	s.replace(start, end, text)
}

// cutLines removes the lines of an entry that ends at end, except for their comments.
func (s *splicer) cutLines(e *entry, end int) {
	comments := s.comments([]*entry{e}, lineEnd(s.text, end))
	s.replace(skipBlanksBack(s.text, e.start), nextLine(s.text, end), s.lines(indentAt(s.text, e.start), comments))
}

// cutInLine replaces everything from the first of entries up to end with its comments and then text.
func (s *splicer) cutInLine(entries []*entry, end int, indent, text string) {
	s.replace(entries[0].start, end, strings.Join(append(s.comments(entries, end), text), s.newline+indent))
}

// comments returns those from the first of entries up to end. A comment is a # that is in no scalar.
func (s *splicer) comments(entries []*entry, end int) []string {
	var comments []string
	at := entries[0].start
	scanTo := func(limit int) {
		for ; at < limit; at++ {
			if s.text[at] == '#' {
				start := at
				at = lineEnd(s.text, at)
				comments = append(comments, s.text[start:at])
			}
		}
	}
	var visit func([]*entry)
	visit = func(entries []*entry) {
		for _, e := range entries {
			for _, part := range []*syntax{e.key, e.value} {
				if part != nil && part.kind == Scalar {
					scanTo(part.start)
					at = max(at, part.end)
				}
			}
			visit(e.value.entries)
		}
	}
	visit(entries)
	scanTo(end)
	return comments
}

// aboveComments returns the start of the comment lines directly above at, or else of at's line. They are after floor.
func (s *splicer) aboveComments(at, floor int) int {
	at = lineStart(s.text, at)
	top := nextLine(s.text, floor)
	for line := top; line < at; line = nextLine(s.text, line) {
		if !has(s.text, skipBlanks(s.text, line), '#') {
			top = nextLine(s.text, line)
		}
	}
	return min(top, at)
}

func (s *splicer) lines(indent string, lines []string) string {
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(indent + line + s.newline)
	}
	return text.String()
}
