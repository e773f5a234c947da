package source_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/fabricwire/fabricwire/internal/host/textfile"
	"github.com/fabricwire/fabricwire/internal/manifest/source"
)

func plain(n *source.Node) any {
	switch n.Kind {
	case source.Mapping:
		fields := map[string]any{}
		for _, child := range n.Children {
			fields[child.Key] = plain(child)
		}
		return fields
	case source.Sequence:
		items := []any{}
		for _, child := range n.Children {
			items = append(items, plain(child))
		}
		return items
	case source.Null:
		return nil
	default:
		return n.Value
	}
}

func read(t *testing.T, text string) *source.File {
	t.Helper()
	file, err := source.Read(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func TestFilesReadLikeCleanOnes(t *testing.T) {
	for name, c := range map[string]struct {
		text string
		line int // of the last document's key
		want string
	}{
		"empty documents":   {"---\n# nothing\n---\n\n---\na: b\n...\n---\n", 6, `[{"a":"b"}]`},
		"CRLF and BOM":      {"\ufeffa: b\r\n---\r\na: c\r\n", 3, `[{"a":"b"},{"a":"c"}]`},
		"CR":                {"a: b\r---\ra: c\r", 3, `[{"a":"b"},{"a":"c"}]`},
		"UTF-16LE":          {"\xff\xfea\x00:\x00 \x00\xe9\x00", 1, `[{"a":"é"}]`},
		"UTF-16BE":          {"\xfe\xff\x00a\x00:\x00 \x00\xe9", 1, `[{"a":"é"}]`},
		"directive":         {"%YAML 1.2\n---\na: b\n", 3, `[{"a":"b"}]`},
		"variables in flow": {"a: [${X}, $Y, ${Z:-4}-z]", 1, `[{"a":["${X}","$Y","${Z:-4}-z"]}]`},
		"JSON stream":       {"\t{\"a\":\"\\/\"}\n{\n\t\"a\":${N}}", 3, `[{"a":"/"},{"a":"${N}"}]`},
		"not Helm's braces": {"a: '{{ $labels.job }} {{inputs.x}}' # {{ .Values.x }}", 1, `[{"a":"{{ $labels.job }} {{inputs.x}}"}]`},
		"dashes in a value": {"a: |\n  ---\n----: b", 1, `[{"----":"b","a":"---\n"}]`},
	} {
		t.Run(name, func(t *testing.T) {
			file := read(t, c.text)
			var values []any
			line := 0
			for _, doc := range file.Documents {
				if doc.Root != nil {
					values, line = append(values, plain(doc.Root)), doc.Root.Get("a").Line
				}
			}
			if got, _ := json.Marshal(values); string(got) != c.want || line != c.line {
				t.Errorf("got %s on line %d, want %s on line %d", got, line, c.want, c.line)
			}
			if want, _ := textfile.Decode([]byte(c.text)); !bytes.Equal(file.Bytes(), want) {
				t.Errorf("written back as %q", file.Bytes())
			}
		})
	}
}

func TestMergesAndRepeatedKeysResolveAsInKubectl(t *testing.T) {
	const text = `
one: &one {a: one, b: one}
two: &two {a: two, c: two}
before: {<<: *one, a: own}
after: {a: own, <<: *one}
list: {<<: [*one, *two]}
repeated: {a: first, a: second}
`
	var want any
	if err := yaml.Unmarshal([]byte(text), &want); err != nil {
		t.Fatal(err)
	}
	if got := plain(read(t, text).Documents[0].Root); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func aliasBomb(first string) string {
	text := "a0: &a0 " + first + "\n"
	for i := 1; i < 40; i++ {
		text += fmt.Sprintf("a%d: &a%[1]d {<<: [*a%d, *a%[2]d], x: [*a%[2]d, *a%[2]d]}\n", i, i-1)
	}
	return text
}

func TestRefusalsNameTheCause(t *testing.T) {
	for name, c := range map[string]struct{ text, want string }{
		"Helm block":      {"a: b\n---\n{{- if .Values.on }}\nc: d\n{{- end }}\n", "line 3: this is a Helm template"},
		"Helm value":      {"a: b\nc: {{ .Values.c }}\n", "line 2: this is a Helm template"},
		"Helm in quotes":  {"a: b\nc: \"{{ .Release.Name }}\"\n", "line 2: this is a Helm template"},
		"syntax":          {"a: b\n---\nc: d\ne: f: g\n", "line 4: not valid YAML or JSON"},
		"foreign alias":   {"a: &x b\n---\nc: *x\n", "unknown anchor 'x'"},
		"text after ...":  {"a: b\n...\nc: d\n", "not valid YAML or JSON"},
		"list as key":     {"[a]: b\n", "line 1: a key is a list"},
		"Windows-1252":    {"a: b\n# caf\xe9\n", "line 2: the file is not UTF-8"},
		"UTF-16, no mark": {"a\x00:\x00 \x00b\x00", "UTF-16 with a byte-order mark"},
		"cut UTF-16":      {"\xff\xfea\x00:", "line 1: the file is not UTF-8 or UTF-16"},
		"size":            {strings.Repeat("#", source.MaxBytes+1), "larger than 8 MiB"},
		"documents":       {strings.Repeat("---\n", source.MaxDocuments+1), "more than 50000 documents"},
		"flow values":     {"[" + strings.Repeat("1,", source.MaxValues) + "]", "more than 500000 values"},
		"block values":    {strings.Repeat("-\n", source.MaxValues+1), "more than 500000 values"},
		"keys":            {strings.Repeat("a:\n", source.MaxValues+1), "more than 500000 values"},
		"depth":           {strings.Repeat("[", 300) + strings.Repeat("]", 300), "more than 200 levels"},
		"parser's depth":  {strings.Repeat("[", 100_000), "more than 200 levels"},
		"alias of itself": {"a: &a [*a]", "more than 200 levels"},
		"merge of itself": {"a: &a {<<: *a}", "more than 200 levels"},
		"alias bomb":      {aliasBomb("{}"), "aliases expand to more than 500000"},
		"long alias":      {"a: &a " + strings.Repeat("x", 1<<16) + "\nb: [" + strings.Repeat("*a,", 1000) + "]", "aliases expand"},
		"long alias key":  {"a: &a " + strings.Repeat("x", 1<<16) + "\nb: [" + strings.Repeat("{*a : b},", 1000) + "]", "aliases expand"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := source.Read(strings.NewReader(c.text))
			if _, ok := errors.AsType[*source.Error](err); !ok || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func TestAnEditWithASideEffectChangesNothing(t *testing.T) {
	const text = "mine: &shared {a: 1, b: 2}\ntheirs: *shared\n"
	file := read(t, text)
	doc := file.Documents[0]
	edit := doc.Edit()
	edit.Remove(doc.Root.Get("mine", "a"), doc.Root)
	edit.AddObject(source.Map(source.Field("kind", source.String("New"))))
	if err := edit.Apply(); !errors.Is(err, source.ErrSideEffect) {
		t.Errorf("got %v", err)
	}
	if got := file.Bytes(); string(got) != text {
		t.Errorf("the text became %q", got)
	}
}

func TestNewStringsStayStrings(t *testing.T) {
	for _, value := range []string{"plain", "no", "123", "1e3", "", "a: b", "a #b", "x\nkind: Secret", "*a", "null", "<n>"} {
		var got map[string]any
		err := yaml.Unmarshal([]byte(source.YAML(source.Map(source.Field("key", source.String(value))))), &got)
		if err != nil || len(got) != 1 || got["key"] != value {
			t.Errorf("%q reads back as %v, %v", value, got, err)
		}
	}
}

// FuzzEdit removes or appends to any one value of any text.
func FuzzEdit(f *testing.F) {
	for i, text := range []string{
		"a: &x\n  - b # c\n  - {d: 'e''', f: [g: h]}\ni: *x\n", "? a\n: !!str &b >-\n  c\n\n  d\ne:\n- - f\n  -\n", `{"a": [1, {"b": null}], "c": "\/"}`,
	} {
		f.Add([]byte(text), uint8(i+1), i%2 == 0)
	}
	f.Fuzz(func(t *testing.T, data []byte, pick uint8, remove bool) {
		file, err := source.Read(bytes.NewReader(data))
		if err != nil {
			return
		}
		text, _ := textfile.Decode(data)
		if !bytes.Equal(file.Bytes(), text) {
			t.Fatalf("written back as %q", file.Bytes())
		}
		doc := file.Documents[0]
		if doc.Root == nil {
			return
		}
		nodes := []*source.Node{doc.Root}
		for i := 0; i < len(nodes); i++ {
			nodes = append(nodes, nodes[i].Children...)
		}
		edit := doc.Edit()
		if n := nodes[int(pick)%len(nodes)]; remove && n != doc.Root {
			edit.Remove(n, doc.Root)
		} else if n.Kind == source.Mapping {
			edit.Append(n, "e", nil, source.String("new"))
		}
		applyErr := edit.Apply()
		out := file.Bytes()
		if _, err := source.Read(bytes.NewReader(out)); err != nil || applyErr != nil && !bytes.Equal(out, text) {
			t.Fatalf("%v, %v: %q", applyErr, err, out)
		}
	})
}
