// Package findingtest keeps a package's findings, its tests and the
// troubleshooting page in step.
package findingtest

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/internal/finding"
)

var (
	row = regexp.MustCompile("(?m)^\\| `([a-z0-9-]+)` \\| ([a-z, ]+) \\|")
	// codeLike also matches a few strings that are no codes, which callers name.
	codeLike = regexp.MustCompile(`"([a-z]+(?:-[a-z]+)+)"`)
)

// Expect compares findings, apart from checks that did not run, with want. Each
// of want is "severity code", then optionally ": " and words of its message, place or fix.
func Expect(t *testing.T, findings []finding.Finding, want ...string) {
	t.Helper()
	wantsUnchecked := slices.ContainsFunc(want, func(w string) bool { return strings.Contains(w, finding.NotCheckedCode) })
	got := slices.DeleteFunc(slices.Clone(findings), func(f finding.Finding) bool { return f.Code == finding.NotCheckedCode && !wantsUnchecked })
	if !slices.EqualFunc(got, want, func(f finding.Finding, w string) bool {
		head, words, _ := strings.Cut(w, ": ")
		return head == fmt.Sprint(f.Severity, " ", f.Code) && f.Fix != "" && strings.Contains(finding.List([]finding.Finding{f}, ""), words)
	}) {
		t.Errorf("got:\n%swant:\n  %s", finding.List(findings, "  "), strings.Join(want, "\n  "))
	}
}

// Documented checks the rows under a heading of the troubleshooting page against
// wanted, the expectations that the package's tests pass to [Expect], and against
// the codes in the package's source.
func Documented(t *testing.T, heading string, wanted []string, notCodes ...string) {
	t.Helper()
	page, err := os.ReadFile("../../docs/troubleshooting.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	documented, triggered := map[string]bool{}, map[string]bool{}
	for _, match := range row.FindAllStringSubmatch(section, -1) {
		for severity := range strings.SplitSeq(match[2], ", ") {
			documented[severity+" "+match[1]] = true
		}
	}
	for _, w := range wanted {
		head, _, _ := strings.Cut(w, ": ")
		triggered[head] = true
	}
	for head := range triggered {
		if !documented[head] {
			t.Errorf("%q has no row under %q", head, heading)
		}
	}
	for head := range documented {
		if !triggered[head] {
			t.Errorf("no test triggers %q", head)
		}
	}
	files, _ := filepath.Glob("*.go")
	for _, file := range slices.DeleteFunc(files, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range codeLike.FindAllStringSubmatch(string(source), -1) {
			known := slices.ContainsFunc(slices.Collect(maps.Keys(triggered)), func(head string) bool { return strings.HasSuffix(head, " "+match[1]) })
			if !known && !slices.Contains(notCodes, match[1]) {
				t.Errorf("%s has the code %s, which no test triggers", file, match[0])
			}
		}
	}
}
