package source

import (
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// Kind is the shape of a Node.
type Kind int

// The kinds of Node.
const (
	Null Kind = iota
	Scalar
	Sequence
	Mapping
)

// A Node is a value as Kubernetes would see it, with aliases and merge keys expanded. Text that an alias repeats
// gives one Node for each place. The methods that read take a nil Node as an absent value.
type Node struct {
	Kind     Kind
	Key      string // in the parent, if that is a mapping
	Value    string // of a scalar
	Line     int
	Parent   *Node
	Children []*Node

	syntax *syntax // where the value is written, past any alias; nil in a new value
	entry  *entry  // what makes it a child, perhaps in a mapping that the parent merges
	bare   bool    // a new scalar that is never quoted
	inline bool    // a new collection that is written on one line
}

// Get follows keys through nested mappings. It returns nil if one is missing.
func (n *Node) Get(keys ...string) *Node {
	for _, key := range keys {
		if n == nil || n.Kind != Mapping {
			return nil
		}
		i := slices.IndexFunc(n.Children, func(child *Node) bool { return child.Key == key })
		if i < 0 {
			return nil
		}
		n = n.Children[i]
	}
	return n
}

// Text returns the scalar that keys lead to, or "".
func (n *Node) Text(keys ...string) string {
	if n = n.Get(keys...); n == nil {
		return ""
	}
	return n.Value
}

// Items returns the items of the sequence that keys lead to, or none.
func (n *Node) Items(keys ...string) []*Node {
	if n = n.Get(keys...); n == nil || n.Kind != Sequence {
		return nil
	}
	return n.Children
}

// Fields returns the fields of the mapping that keys lead to, or none.
func (n *Node) Fields(keys ...string) []*Node {
	if n = n.Get(keys...); n == nil || n.Kind != Mapping {
		return nil
	}
	return n.Children
}

// IsTrue reports whether n is one of YAML 1.1's spellings of true, which kubectl accepts.
func (n *Node) IsTrue() bool {
	return slices.Contains([]string{"true", "yes", "on", "y"}, strings.ToLower(n.Text()))
}

// Int returns the value of an unquoted integer.
func (n *Node) Int() (int64, bool) {
	if n == nil || n.syntax == nil || n.syntax.tag != "!!int" {
		return 0, false
	}
	value, err := strconv.ParseInt(n.Value, 0, 64)
	return value, err == nil
}

// IsQuoted reports whether n is a scalar in quotes.
func (n *Node) IsQuoted() bool { return n != nil && n.syntax != nil && n.syntax.quoted }

// JSON returns a value that was read as kubectl would send it, but with null for each variable.
func (n *Node) JSON() []byte {
	data, _ := json.Marshal(n.plain()) // It holds only what JSON has.
	return data
}

func (n *Node) plain() any {
	switch number, isInt := n.Int(); {
	case n.Kind == Mapping:
		fields := map[string]any{}
		for _, field := range n.Children {
			fields[field.Key] = field.plain()
		}
		return fields
	case n.Kind == Sequence:
		items := []any{}
		for _, item := range n.Children {
			items = append(items, item.plain())
		}
		return items
	case n.Kind == Null || variable.MatchString(n.Value):
		return nil
	case isInt:
		return number
	case !n.IsQuoted() && slices.Contains(keywords, strings.ToLower(n.Value)):
		return n.IsTrue()
	}
	return n.Value
}

// Lines yields the lines of a scalar, each with its line in the file. Where the text folds lines, that is the line on
// which the scalar starts.
func (n *Node) Lines() iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		line := n.Line
		for text := range strings.Lines(n.Value) {
			if n.syntax != nil && n.syntax.literal {
				line++
			}
			if !yield(line, text) {
				return
			}
		}
	}
}

// An expander turns syntax into Nodes.
type expander struct{ budget *int }

func (x *expander) expand(s *syntax, depth int, aliased bool) (*Node, error) {
	n := &Node{Line: s.line}
	if s.alias != nil {
		s, aliased = s.alias, true
	}
	n.Kind, n.Value, n.syntax = s.kind, s.value, s
	if depth > maxDepth {
		return nil, depthError(n.Line)
	}
	if aliased {
		*x.budget -= 1 + len(s.value)/64
	}
	if *x.budget < 0 {
		return nil, &Error{
			Line: n.Line, Message: fmt.Sprintf("aliases expand to more than %d values", maxAliasValues),
			Fix: "use fewer aliases inside anchors",
		}
	}
	for _, e := range s.entries {
		child, err := x.expand(e.value, depth+1, aliased)
		if err != nil {
			return nil, err
		}
		if e.isMerge() {
			n.Children = append(n.Children, merged(child)...)
			continue
		}
		if child.entry = e; e.key != nil {
			child.Key, child.Line = e.key.value, e.key.line
			if aliased || e.key.alias != nil {
				*x.budget -= len(child.Key) / 64
			}
		}
		n.Children = append(n.Children, child)
	}
	if n.Kind == Mapping {
		n.Children = lastOfEachKey(n.Children)
	}
	for _, child := range n.Children {
		child.Parent = n
	}
	return n, nil
}

// merged returns the fields that a merge key brings in, those that lose a conflict first.
func merged(value *Node) []*Node {
	if value.Kind == Mapping {
		return value.Children
	}
	var fields []*Node
	for _, item := range slices.Backward(value.Children) {
		if item.Kind == Mapping {
			fields = append(fields, item.Children...)
		}
	}
	return fields
}

// lastOfEachKey settles repeated keys as kubectl does: the last one wins, also if it comes from a merge key.
func lastOfEachKey(fields []*Node) []*Node {
	last := make(map[string]*Node, len(fields))
	for _, field := range fields {
		last[field.Key] = field
	}
	return slices.DeleteFunc(fields, func(field *Node) bool { return last[field.Key] != field })
}
