// Package findingtest keeps a package's findings, its tests and the
// reference page in step.
package findingtest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/output/terminal"
	"github.com/fabricwire/fabricwire/internal/testkit/referencetest"
)

// codeLike also matches a few strings that are no codes, which callers name.
var codeLike = regexp.MustCompile(`"([a-z]+(?:-[a-z]+)+)"`)

// List returns findings as a command prints them.
func List(findings []finding.Finding) string {
	var out strings.Builder
	page := terminal.NewPage(&out)
	finding.Section(page, "findings", findings)
	_ = page.Flush()
	return out.String()
}

// Expect compares findings, apart from checks that did not run, with want. Each
// of want is "severity code", then optionally ": " and words of its message, place or fix.
func Expect(t *testing.T, findings []finding.Finding, want ...string) {
	t.Helper()
	wantsUnchecked := slices.ContainsFunc(want, func(w string) bool { return strings.Contains(w, finding.NotCheckedCode) })
	got := slices.DeleteFunc(slices.Clone(findings), func(f finding.Finding) bool { return f.Code == finding.NotCheckedCode && !wantsUnchecked })
	if !slices.EqualFunc(got, want, func(f finding.Finding, w string) bool {
		head, words, _ := strings.Cut(w, ": ")
		return head == fmt.Sprint(f.Severity, " ", f.Code) && f.Fix != "" && strings.Contains(List([]finding.Finding{f}), words)
	}) {
		t.Errorf("got:\n%swant:\n  %s", List(findings), strings.Join(want, "\n  "))
	}
}

// Documented gives the reference a row under heading for each code in wanted, the
// expectations that the package's tests pass to [Expect], and checks that the
// package's source has no other code.
func Documented(t *testing.T, heading string, wanted []string, notCodes ...string) {
	t.Helper()
	triggered := map[string][]string{}
	for _, severity := range []finding.Severity{finding.Error, finding.Warning, finding.Info} {
		for _, w := range wanted {
			head, _, _ := strings.Cut(w, ": ")
			if code, is := strings.CutPrefix(head, string(severity)+" "); is && !slices.Contains(triggered[code], string(severity)) {
				triggered[code] = append(triggered[code], string(severity))
			}
		}
	}
	for code, severities := range triggered {
		triggered[code] = []string{strings.Join(severities, ", ")}
	}
	referencetest.Glossary(t, heading, triggered)
	files, _ := filepath.Glob("*.go")
	for _, file := range slices.DeleteFunc(files, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range codeLike.FindAllStringSubmatch(string(source), -1) {
			if triggered[match[1]] == nil && !slices.Contains(notCodes, match[1]) {
				t.Errorf("%s has the code %s, which no test triggers", file, match[0])
			}
		}
	}
}
