package source

import (
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// A syntax is a value as it is written: where its text is, with aliases and merge keys left as they are.
type syntax struct {
	kind       Kind
	value      string
	tag        string
	line       int
	start, end int  // with its anchor and tag
	body       int  // without them
	flow       bool // in brackets or braces
	quoted     bool
	literal    bool // a block scalar that keeps its lines
	anchored   bool
	alias      *syntax // what an alias stands for
	entries    []*entry
}

// An entry is a mapping's key and value, or a sequence's dash and item.
type entry struct {
	key        *syntax // nil in a sequence
	value      *syntax
	start, end int
}

func (e *entry) isMerge() bool { return e.key != nil && e.key.tag == "!!merge" }

// A locator turns the parser's tree into syntax.
type locator struct {
	text      string
	lines     []int
	firstLine int
	anchors   map[*yaml.Node]*syntax
	// The last position asked for. Counting on from it keeps a file of one long line linear.
	line, column, at int
}

func (l *locator) offset(n *yaml.Node) int {
	if n.Line < 1 || n.Line > len(l.lines) {
		return len(l.text)
	}
	if n.Line != l.line {
		l.line, l.column, l.at = n.Line, 1, l.lines[n.Line-1]
	}
	for ; l.column > n.Column; l.column-- {
		_, size := utf8.DecodeLastRuneInString(l.text[:l.at])
		l.at -= size
	}
	for ; l.column < n.Column; l.column++ {
		_, size := utf8.DecodeRuneInString(l.text[l.at:])
		l.at += size
	}
	return l.at
}

func (l *locator) locate(n *yaml.Node, depth int) (*syntax, error) {
	s := &syntax{tag: n.Tag, line: l.firstLine + n.Line - 1, start: l.offset(n), anchored: n.Anchor != ""}
	if depth > maxDepth {
		return nil, depthError(s.line)
	}
	s.end, s.body = s.start, s.start
	if s.anchored {
		l.anchors[n] = s
	}
	if s.anchored || n.Style&yaml.TaggedStyle != 0 {
		s.end, s.body = skipProperties(l.text, s.start)
	}
	switch n.Kind {
	case yaml.AliasNode:
		s.alias = l.anchors[n.Alias]
		s.kind, s.value, s.end = s.alias.kind, s.alias.value, min(s.start+1+len(n.Value), len(l.text))
		return s, nil
	case yaml.ScalarNode:
		return s, l.locateScalar(s, n)
	default:
		return s, l.locateEntries(s, n, depth)
	}
}

func (l *locator) locateScalar(s *syntax, n *yaml.Node) error {
	s.kind, s.value = Scalar, n.Value
	if strings.ContainsAny(n.Value, "\ufdd0\ufdd2") {
		s.value = unmask.Replace(n.Value)
	}
	if n.Tag == "!!null" {
		s.kind, s.value = Null, ""
	}
	switch {
	case n.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0:
		s.literal, s.end = n.Style&yaml.LiteralStyle != 0, unquotedEnd(l.text, lineEnd(l.text, s.body), n.Value)
		return nil
	case n.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0:
		s.quoted, s.end = true, quotedEnd(l.text, s.body)
	case n.Value != "":
		s.end = unquotedEnd(l.text, s.body, n.Value)
	}
	if !strings.Contains(s.value, "\n") && helmValue.MatchString(s.value) {
		return helmError(s.line)
	}
	return nil
}

func (l *locator) locateEntries(s *syntax, n *yaml.Node, depth int) error {
	s.kind, s.flow = Sequence, n.Style&yaml.FlowStyle != 0
	if n.Kind == yaml.MappingNode {
		s.kind = Mapping
	}
	// A single pair in a flow sequence, [key: value], is a mapping without braces.
	bracketed := s.flow && (has(l.text, s.body, '[') || has(l.text, s.body, '{'))
	if s.end = s.body; bracketed {
		s.end++
	}
	var key *syntax
	for i, child := range n.Content {
		n.Content[i] = nil // The parser's tree is as large as ours, and need not be held beside it.
		value, err := l.locate(child, depth+1)
		if err != nil {
			return err
		}
		e := &entry{key: key, value: value, start: value.start, end: value.end}
		switch {
		case s.kind == Mapping && key == nil:
			if value.kind == Mapping || value.kind == Sequence {
				return l.keyError(value)
			}
			key = value
			continue
		case s.kind == Mapping:
			e.start, key = key.start, nil
		case !s.flow:
			e.start = nextToken(l.text, s.end)
		}
		e.start = max(e.start, s.end)
		e.end = max(e.end, e.start)
		s.entries, s.end = append(s.entries, e), e.end
	}
	if bracketed {
		if s.end = nextToken(l.text, s.end); has(l.text, s.end, ',') {
			s.end = nextToken(l.text, s.end+1)
		}
		s.end = min(s.end+1, len(l.text))
	}
	return nil
}

// keyError explains a key that is a collection, which is what {{ an action }} parses as.
func (l *locator) keyError(key *syntax) error {
	if key.start > 0 && strings.HasPrefix(l.text[key.start-1:], "{{") {
		return helmError(key.line)
	}
	return &Error{Line: key.line, Message: "a key is a list or a mapping", Fix: "Kubernetes takes only strings as keys"}
}
