package lint_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/manifest/align"
	"github.com/fabricwire/fabricwire/internal/manifest/lint"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

func lintText(data []byte) []finding.Finding {
	return lint.Paths([]string{"-"}, bytes.NewReader(data))
}

func samples(t testing.TB) map[string][]byte {
	t.Helper()
	names, _ := filepath.Glob("testdata/*.yaml")
	files := map[string][]byte{}
	for _, name := range names {
		data, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		files[filepath.Base(name)] = data
	}
	if len(files) == 0 {
		t.Fatal("no samples")
	}
	return files
}

// A line that must have a finding says "# want SEVERITY CODE". No other line may have one.
var wanted = regexp.MustCompile(`want (error|warning|info) ([a-z-]+)`)

func TestFindingsAreOnTheirLines(t *testing.T) {
	for name, data := range samples(t) {
		var want []string
		for i, line := range strings.Split(string(data), "\n") {
			for _, match := range wanted.FindAllStringSubmatch(line, -1) {
				want = append(want, fmt.Sprintf("%d %s %s", i+1, match[1], match[2]))
			}
		}
		slices.Sort(want)
		windows := append([]byte("\ufeff"), bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n"))...)
		for _, variant := range [][]byte{data, windows} {
			var got []string
			for _, f := range lintText(variant) {
				got = append(got, fmt.Sprintf("%d %s %s", f.Line, f.Severity, f.Code))
			}
			if slices.Sort(got); !slices.Equal(got, want) {
				t.Errorf("%s:\n got %q\nwant %q", name, got, want)
			}
		}
	}
}

func TestWhatTemplateWritesIsClean(t *testing.T) {
	plans := 0
	for _, name := range simulate.Names() {
		machine, err := simulate.Lookup(name)
		testkit.Must(t, err)
		host := device.FromFS(machine.FS())
		host.IncludeNeuron()
		snapshot, err := host.Scan()
		testkit.Must(t, err)
		for n := 1; n <= 32; n++ {
			for _, wish := range []align.Wish{{NICs: n}, {Kind: align.GPU, Count: n}, {Kind: align.Neuron, Count: n}} {
				plan, err := align.FromSnapshot(snapshot).Plan(wish)
				if err != nil {
					continue // The machine has fewer.
				}
				plans++
				if findings := lintText([]byte(plan.Manifest("", ""))); len(findings) > 0 {
					t.Errorf("%s, %+v: %v", name, wish, findings)
				}
			}
		}
	}
	if plans == 0 {
		t.Error("no machine has a plan")
	}
}

func TestTheExamplesAreClean(t *testing.T) {
	for _, f := range lint.Paths([]string{"../../../deploy/examples"}, nil) {
		if f.Severity != finding.Info {
			t.Errorf("%+v", f)
		}
	}
}

func TestAListOfNothingIsEmptyInput(t *testing.T) {
	for text, want := range map[string]int{
		"{apiVersion: v1, kind: List, items: []}":                            1,
		`{"apiVersion": "v1", "kind": "PodList", "items": null}`:             1,
		"{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Pod}]}": 0,
		"{apiVersion: example.com/v1, kind: AllowList}":                      0,
	} {
		if got := lintText([]byte(text)); len(got) != want || want == 1 && got[0].Code != "empty-input" {
			t.Errorf("%s: %+v", text, got)
		}
	}
}

func FuzzLint(f *testing.F) {
	for _, data := range samples(f) {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, found := range lintText(data) {
			if found.Code == "" || found.Message == "" || found.Fix == "" || found.Line < 0 || found.Line > len(data)+1 {
				t.Fatalf("%+v", found)
			}
		}
	})
}
