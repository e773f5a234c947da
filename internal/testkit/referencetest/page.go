// Package referencetest keeps docs/reference.md equal to the code. The package
// that knows a section's facts has a test for it, named TestReference…, which
// fails on drift and rewrites the section under `make generate`.
package referencetest

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var regenerate = flag.Bool("regenerate", false, "rewrite docs/reference.md")

// Repository returns the path of the repository's root.
func Repository(t *testing.T) string {
	t.Helper()
	for dir := ".."; strings.Count(dir, "..") < 8; dir += "/.." {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatal("this test does not run inside the repository")
	return ""
}

// split cuts the page around what is generated under a heading: everything from
// its first table or subheading on.
func split(t *testing.T, heading string) (file, before, generated, after string) {
	t.Helper()
	file = filepath.Join(Repository(t), "docs/reference.md")
	page, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	parts := regexp.MustCompile(`(?s)\A(.*?\n## ` + heading + `\n.*?\n)((?:\||### ).*?\n)(\n## .*)?\z`).FindStringSubmatch(string(page))
	if parts == nil {
		t.Fatalf("%s has no table under the heading %q", file, heading)
	}
	return file, parts[1], parts[2], parts[3]
}

// Section makes markdown the generated part of the section.
func Section(t *testing.T, heading, markdown string) {
	t.Helper()
	file, before, old, after := split(t, heading)
	if *regenerate {
		if err := os.WriteFile(file, []byte(before+markdown+after), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if old != markdown {
		t.Errorf("%q in docs/reference.md is out of date; run `make generate`\n%s%s", heading, onlyIn("-", old, markdown), onlyIn("+", markdown, old))
	}
}

func onlyIn(mark, text, other string) string {
	var lines strings.Builder
	for line := range strings.Lines(text) {
		if !strings.Contains(other, line) {
			lines.WriteString(mark + line)
		}
	}
	return lines.String()
}

// Glossary gives the section's table a row for each name, and for no other. The
// cells that the code can tell come first. The rest of a row, and the order of
// the rows, are written on the page and kept, but must not be missing.
func Glossary(t *testing.T, heading string, known map[string][]string) {
	t.Helper()
	_, _, old, _ := split(t, heading)
	var headings, names []string
	written := map[string][]string{}
	for line := range strings.Lines(old) {
		cells := strings.Split(strings.Trim(line, "|\n"), "|")
		for i := range cells {
			cells[i] = strings.TrimSpace(cells[i])
		}
		name := strings.Trim(cells[0], "`")
		if _, exists := known[name]; exists && written[name] == nil {
			names, written[name] = append(names, name), cells
		} else if headings == nil {
			headings = cells
		}
	}
	kept := len(names)
	for name := range known {
		if written[name] == nil {
			names = append(names, name)
		}
	}
	slices.Sort(names[kept:])
	var rows [][]string
	for _, name := range names {
		row := make([]string, len(headings))
		copy(row, written[name])
		copy(row, append([]string{Code(name)}, known[name]...))
		if i := slices.Index(row, ""); i >= 0 {
			t.Errorf("in docs/reference.md, under %q, write the cell %q for %s", heading, headings[i], name)
		}
		rows = append(rows, row)
	}
	Section(t, heading, Table(headings, rows))
}

// Table returns a table in Markdown.
func Table(headings []string, rows [][]string) string {
	var table strings.Builder
	for i, row := range append([][]string{headings}, rows...) {
		for _, cell := range row {
			table.WriteString("| " + strings.ReplaceAll(cell, "|", `\|`) + " ")
		}
		table.WriteString("|\n")
		if i == 0 {
			table.WriteString(strings.Repeat("|---", len(headings)) + "|\n")
		}
	}
	return table.String()
}

// Code returns the words as a list of code spans, or "" for none.
func Code(words ...string) string {
	if strings.Join(words, "") == "" {
		return ""
	}
	return "`" + strings.Join(words, "`, `") + "`"
}
