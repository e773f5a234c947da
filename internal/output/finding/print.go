package finding

import (
	"fmt"
	"io"
	"strings"

	"github.com/fabricwire/fabricwire/internal/output/terminal"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

var styles = map[Severity]terminal.Style{Error: terminal.Bad, Warning: terminal.Warning}

func (s Severity) span() terminal.Span { return styles[s].Of(string(s)) }

func (f Finding) place() string {
	if f.Line > 0 {
		return fmt.Sprintf("%s:%d", f.File, f.Line)
	}
	return f.File
}

// WriteInFiles prints findings about files as compilers do, so that editors can jump to them.
func WriteInFiles(w io.Writer, findings []Finding) error {
	page := terminal.NewPage(w)
	for _, f := range findings {
		page.Line(terminal.Heading.Of(f.place()), terminal.Text(": "), f.Severity.span(), terminal.Text(": %s [%s]", f.Message, f.Code))
		page.Linef("  fix: %s", f.Fix)
	}
	return page.Flush()
}

// Section adds a line that sums up the findings about a subject, and lists them below it.
func Section(page *terminal.Page, subject string, findings []Finding) {
	page.Line(terminal.Heading.Of(subject), terminal.Text(": "), summary(findings))
	for _, f := range findings {
		page.Line(terminal.Text("  "), f.Severity.span(), terminal.Text(" %s: %s", f.Code, f.Message))
		if f.File != "" {
			page.Linef("    in:  %s", f.place())
		}
		if f.Fix != "" {
			page.Linef("    fix: %s", f.Fix)
		}
	}
}

// summary counts what needs attention, and is "ok" only if every check ran.
func summary(findings []Finding) terminal.Span {
	var errors, warnings, unchecked int
	for _, f := range findings {
		switch {
		case f.Severity == Error:
			errors++
		case f.Severity == Warning:
			warnings++
		case f.Code == NotCheckedCode:
			unchecked++
		}
	}
	var parts []string
	style := terminal.Warning
	if errors > 0 {
		parts, style = append(parts, text.Count(errors, "error")), terminal.Bad
	}
	if warnings > 0 {
		parts = append(parts, text.Count(warnings, "warning"))
	}
	if unchecked > 0 {
		parts = append(parts, fmt.Sprintf("%d not checked", unchecked))
	}
	if parts == nil {
		return terminal.Good.Of("ok")
	}
	return style.Of(strings.Join(parts, ", "))
}
