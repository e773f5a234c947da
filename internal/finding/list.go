package finding

import (
	"fmt"
	"strings"

	"github.com/fabricwire/fabricwire/internal/text"
)

// Summary counts what needs attention, and is "ok" only if every check ran.
func Summary(findings []Finding) string {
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
	if errors > 0 {
		parts = append(parts, text.Count(errors, "error"))
	}
	if warnings > 0 {
		parts = append(parts, text.Count(warnings, "warning"))
	}
	if unchecked > 0 {
		parts = append(parts, fmt.Sprintf("%d not checked", unchecked))
	}
	if parts == nil {
		return "ok"
	}
	return strings.Join(parts, ", ")
}

// List formats findings for a terminal, with each line indented.
func List(findings []Finding, indent string) string {
	var out strings.Builder
	for _, f := range findings {
		fmt.Fprintf(&out, "%s%s %s: %s\n", indent, f.Severity, f.Code, text.Plain(f.Message))
		if place := text.Plain(f.File); f.Line > 0 {
			fmt.Fprintf(&out, "%s  in:  %s:%d\n", indent, place, f.Line)
		} else if place != "" {
			fmt.Fprintf(&out, "%s  in:  %s\n", indent, place)
		}
		if f.Fix != "" {
			fmt.Fprintf(&out, "%s  fix: %s\n", indent, text.Plain(f.Fix))
		}
	}
	return out.String()
}
