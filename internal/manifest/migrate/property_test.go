package migrate_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/rogpeppe/go-internal/txtar"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"github.com/fabricwire/fabricwire/internal/manifest/migrate"
)

var separator = regexp.MustCompile(`(?m)^---.*$`)

// objectsOf reads a manifest as envsubst and kubectl would.
func objectsOf(t *testing.T, text string) []any {
	t.Helper()
	var objects []any
	for _, doc := range separator.Split(strings.NewReplacer("${EFA}", "7", "$EFA", "8").Replace(text), -1) {
		var object map[string]any
		err := yaml.UnmarshalStrict([]byte(doc), &object)
		if err != nil {
			t.Fatalf("%v in\n%s", err, text)
		}
		if items, isList := object["items"].([]any); isList {
			objects = append(objects, items...)
		} else if object != nil {
			objects = append(objects, object)
		}
	}
	slices.SortFunc(objects, func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	return objects
}

func TestAnyLayoutConvertsToTheSameObjects(t *testing.T) {
	small := simulated(t, "p4d.24xlarge") // so that variables are converted
	encodings := []encoding.Encoding{
		encoding.Nop, unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM), unicode.UTF16(unicode.BigEndian, unicode.ExpectBOM),
	}
	const untouched = "--- # not ours\n{kind: Service,   apiVersion: v1}\n\n"
	for seed := range uint64(300) {
		g := &generator{Rand: rand.New(rand.NewPCG(seed, 5))}
		plain := &generator{Rand: g.Rand, json: true}
		before, after, counts := g.workload("job")
		want := plain.flow(after, "") + "\n"
		for _, count := range slices.Sorted(maps.Keys(counts)) {
			want += fmt.Sprintf("---\n{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: job-efa-%s},"+
				" spec: {spec: {devices: {requests: [{name: efa, exactly: {deviceClassName: efa.fabricwire.io, count: %[1]s}}]}}}}\n", count)
		}
		if g.chance(4) {
			before = fields{{"apiVersion", "v1"}, {"kind", "List"}, {"items", list{before}}}
		}
		var input string
		switch g.json = g.chance(4); {
		case g.json:
			input = g.flow(before, "") + strings.Repeat("\n", g.IntN(2))
		case g.chance(2):
			input, want = untouched+"---\n"+g.block(before, "")+untouched, want+untouched+untouched
		default:
			if input = g.block(before, ""); g.chance(2) && !strings.HasSuffix(input, "{x}\n") {
				input = strings.TrimSuffix(input, "\n")
			}
		}
		newline := []string{"\n", "\r\n"}[g.IntN(2)]
		codec := encodings[g.IntN(len(encodings))]
		stored, _ := codec.NewEncoder().String(strings.ReplaceAll(input, "\n", newline))

		options := migrate.Options{DropPrivileges: true, Machine: small}
		out, notes, err := migrate.File(strings.NewReader(stored), options)
		if err != nil {
			t.Fatalf("seed %d: %v in\n%s", seed, err, input)
		}
		got := strings.ReplaceAll(string(out), newline, "\n")
		fail := func(what string) {
			t.Fatalf("seed %d: %s\nnotes: %v\n=== in\n%s\n=== out\n%s", seed, what, notes, input, got)
		}
		if !utf8.Valid(out) || strings.HasPrefix(got, "\ufeff") {
			fail("it is not plain UTF-8")
		}
		if strings.ReplaceAll(got, "\n", newline) != string(out) || strings.Contains(got, "\r") {
			fail("the line endings changed")
		}
		if !reflect.DeepEqual(objectsOf(t, got), objectsOf(t, want)) {
			fail("other objects than in\n" + want)
		}
		for i := range g.comments {
			if strings.Count(got, fmt.Sprintf("# remark %d, with: ]}", i+1)) != 1 {
				fail(fmt.Sprintf("remark %d is not there once", i+1))
			}
		}
		if strings.Count(got, untouched) != strings.Count(input, untouched) {
			fail("another document changed")
		}
		if g.json && !json.Valid([]byte(strings.NewReplacer("${EFA}", "7", "$EFA", "8").Replace(got))) {
			fail("no longer JSON")
		}
		if again, _, err := migrate.File(bytes.NewReader(out), options); err != nil || !bytes.Equal(again, out) {
			fail("a second run changes it")
		}
	}
}

func FuzzMigrate(f *testing.F) {
	cases, _ := filepath.Glob("testdata/*.txtar")
	for _, name := range cases {
		data, err := os.ReadFile(name)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(txtar.Parse(data).Files[0].Data, true)
	}
	machine := simulated(f, "p5.48xlarge")
	f.Fuzz(func(t *testing.T, data []byte, everything bool) {
		var options migrate.Options
		if everything {
			options = migrate.Options{DropPrivileges: true, Machine: machine, Align: true}
		}
		out, _, err := migrate.File(bytes.NewReader(data), options)
		if err != nil {
			return
		}
		if again, _, err := migrate.File(bytes.NewReader(out), options); err != nil || !bytes.Equal(again, out) {
			t.Fatalf("a second run gives %v and\n%s\nfrom\n%s", err, again, out)
		}
	})
}
