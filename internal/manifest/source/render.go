package source

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

// String returns a new scalar that is quoted if it has to be.
func String(value string) *Node { return &Node{Kind: Scalar, Value: value} }

// Number returns a new scalar that is never quoted: a number, or a variable that will expand to one.
func Number(text string) *Node { return &Node{Kind: Scalar, Value: text, bare: true} }

// List returns a new sequence.
func List(items ...*Node) *Node { return &Node{Kind: Sequence, Children: items} }

// Map returns a new mapping of fields, which come from Field.
func Map(fields ...*Node) *Node { return &Node{Kind: Mapping, Children: fields} }

// Inline has a new collection written on one line.
func Inline(n *Node) *Node {
	n.inline = true
	return n
}

// Field gives a new value its key.
func Field(key string, value *Node) *Node {
	value.Key = key
	return value
}

// YAML returns a new mapping as a block of YAML, indented like kubectl's.
func YAML(mapping *Node) string {
	return strings.Join(style{step: "  "}.block(mapping.Kind, mapping.Children), "\n") + "\n"
}

// A style is how a document is laid out, so that new text can look like the old.
type style struct {
	json bool
	step string // the indentation of a nested mapping
	dash string // the indentation of a sequence under its key
}

func styleOf(text string, root *syntax) style {
	st := style{step: "  "}
	if root.flow {
		st.json = len(root.entries) > 0 && has(text, root.entries[0].start, '"') && startsWithBrace(text)
		if len(root.entries) > 0 && startsLine(text, root.entries[0].start) {
			st.step = strings.TrimPrefix(indentAt(text, root.entries[0].start), indentAt(text, root.start))
		}
		return st
	}
	if step, _ := nestedIndent(text, root, Mapping); step != "" {
		st.step = step
	}
	st.dash, _ = nestedIndent(text, root, Sequence)
	return st
}

// nestedIndent returns how far the first block of the given kind is indented under its key.
func nestedIndent(text string, s *syntax, kind Kind) (string, bool) {
	for _, e := range s.entries {
		if e.value.flow || len(e.value.entries) == 0 {
			continue
		}
		if e.key != nil && e.value.kind == kind {
			return strings.TrimPrefix(indentAt(text, e.value.entries[0].start), indentAt(text, e.start)), true
		}
		if indent, ok := nestedIndent(text, e.value, kind); ok {
			return indent, true
		}
	}
	return "", false
}

var (
	plainString = regexp.MustCompile(`^[A-Za-z][\w./-]*$`)
	keywords    = []string{"true", "false", "yes", "no", "on", "off", "y", "n", "null"}
)

func (st style) quote(value string) string {
	if !st.json && plainString.MatchString(value) && !slices.Contains(keywords, strings.ToLower(value)) {
		return value
	}
	var quoted strings.Builder
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // A string always encodes.
	return strings.TrimSuffix(quoted.String(), "\n")
}

// flow returns n on one line.
func (st style) flow(n *Node) string {
	if n.Kind == Scalar && n.bare {
		return n.Value
	}
	if n.Kind == Scalar {
		return st.quote(n.Value)
	}
	entries := strings.Join(st.flowEntries(n.Kind, n.Children), ", ")
	if n.Kind == Sequence {
		return "[" + entries + "]"
	}
	return "{" + entries + "}"
}

func (st style) flowEntries(parent Kind, children []*Node) []string {
	entries := make([]string, len(children))
	for i, child := range children {
		if entries[i] = st.flow(child); parent == Mapping {
			entries[i] = st.quote(child.Key) + ": " + entries[i]
		}
	}
	return entries
}

// block returns the lines of children as entries of a block collection.
func (st style) block(parent Kind, children []*Node) []string {
	var lines []string
	for _, child := range children {
		lead, indent := "-", "  "
		if parent == Mapping {
			if lead, indent = st.quote(child.Key)+":", st.step; child.Kind == Sequence {
				indent = st.dash
			}
		}
		var nested []string
		if !child.inline {
			nested = st.block(child.Kind, child.Children)
		}
		switch {
		case len(nested) == 0:
			lead += " " + st.flow(child)
		case parent == Sequence:
			lead, nested = lead+" "+nested[0], nested[1:]
		}
		lines = append(lines, lead)
		for _, line := range nested {
			lines = append(lines, indent+line)
		}
	}
	return lines
}
