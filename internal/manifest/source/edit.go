package source

import (
	"errors"
	"regexp"
	"slices"
	"strings"
)

// ErrSideEffect means that the text cannot say the edit without also saying something else.
var ErrSideEffect = errors.New("the text to change is also used elsewhere, through an anchor, a merge key or a repeated key")

// An Edit collects changes to one document.
type Edit struct {
	doc       *Document
	removed   map[*Node]bool
	gone      map[*Node]int // how many of a node's children are removed
	added     map[*Node][]*Node
	before    map[*Node]*Node // the field that a mapping's new fields should precede
	targets   []*Node         // the keys of added, in the order of the calls
	prepended []*Node
}

// Edit starts a change to d.
func (d *Document) Edit() *Edit {
	return &Edit{doc: d, removed: map[*Node]bool{}, gone: map[*Node]int{}, added: map[*Node][]*Node{}, before: map[*Node]*Node{}}
}

// Remove takes n out of its parent. Parents that become empty go too, up to but not including keep; one that has an
// anchor stays.
func (e *Edit) Remove(n, keep *Node) {
	for !e.removed[n] {
		e.removed[n] = true
		n = n.Parent
		if e.gone[n]++; n == keep || e.gone[n] < len(n.Children) || len(e.added[n]) > 0 || n.syntax.anchored {
			return
		}
	}
}

// Append adds items to the list under key in mapping. If there is no such list, it makes one: above the field before,
// or last if that is nil.
func (e *Edit) Append(mapping *Node, key string, before *Node, items ...*Node) {
	list := mapping.Get(key)
	if list != nil && list.Kind == Sequence {
		e.Add(list, items...)
		return
	}
	e.Add(mapping, Field(key, List(items...)))
	e.before[mapping] = before
	if list != nil {
		e.Remove(list, mapping)
	}
}

// Add gives a mapping new fields, or a list new items.
func (e *Edit) Add(parent *Node, children ...*Node) {
	if e.added[parent] == nil {
		e.targets = append(e.targets, parent)
	}
	e.added[parent] = append(e.added[parent], children...)
}

// AddObject puts a new Kubernetes object before the document. In a List it goes last, because an earlier item may be
// its namespace.
func (e *Edit) AddObject(object *Node) {
	if root := e.doc.Root; root.Text("kind") == "List" && root.Items("items") != nil {
		e.Add(root.Get("items"), object)
		return
	}
	e.prepended = append(e.prepended, object)
}

// Apply changes the document's text. It reads the result back, and unless that differs from the original by exactly
// the edit, it changes nothing and returns ErrSideEffect. The document's Nodes go on describing the original.
func (e *Edit) Apply() error {
	if len(e.removed) == 0 && len(e.added) == 0 && len(e.prepended) == 0 {
		return nil
	}
	d := e.doc
	st := styleOf(d.text, d.Root.syntax)
	text := newSplicer(e, st).apply()
	budget := 2 * maxAliasValues
	root, err := parse(text, 1, &budget)
	if err != nil || root == nil || !e.gives(d.Root, root) {
		return ErrSideEffect
	}
	switch {
	case len(e.prepended) == 0:
		d.text = text
	case st.json:
		d.text = prependJSON(text, root, e.prepended, st, d.newline)
	default:
		d.text = prependYAML(text, root, e.prepended, st, d.newline)
	}
	return nil
}

// gives reports whether editing old gives got.
func (e *Edit) gives(old, got *Node) bool {
	want := slices.DeleteFunc(slices.Concat(old.Children, e.added[old]), func(n *Node) bool { return e.removed[n] })
	if old.Kind != got.Kind || old.Value != got.Value || len(want) != len(got.Children) {
		return false
	}
	children := got.Children
	if old.Kind == Mapping {
		byKey := func(a, b *Node) int { return strings.Compare(a.Key, b.Key) }
		slices.SortFunc(want, byKey)
		children = slices.SortedFunc(slices.Values(children), byKey)
	}
	return slices.EqualFunc(want, children, func(a, b *Node) bool { return a.Key == b.Key && e.gives(a, b) })
}

// header matches a file's opening comments up to their last blank line, such as a licence notice.
var header = regexp.MustCompile(`(?s)^.*(?:\n[ \t]*\r?\n|\r[ \t]*\r)`)

func prependYAML(text string, root *Node, objects []*Node, st style, newline string) string {
	documents := make([]string, len(objects))
	for i, object := range objects {
		documents[i] = strings.Join(st.block(Mapping, object.Children), newline) + newline
	}
	separator := "---" + newline
	if startsWithSeparator(text) {
		return separator + strings.Join(documents, separator) + text
	}
	at := len(header.FindString(text[:root.syntax.start]))
	return text[:at] + strings.Join(documents, separator) + separator + text[at:]
}

// prependJSON keeps the document one JSON value, by making it the last item of a List.
func prependJSON(text string, root *Node, objects []*Node, st style, newline string) string {
	items := st.flowEntries(Sequence, objects)
	separator := ", "
	if first := root.syntax.entries[0].start; startsLine(text, first) {
		separator = "," + newline
	}
	start, end := root.syntax.start, root.syntax.end
	return text[:start] + `{"apiVersion": "v1", "kind": "List", "items": [` + strings.TrimLeft(separator, ", ") +
		strings.Join(items, separator) + separator + text[start:end] + "]}" + text[end:]
}
