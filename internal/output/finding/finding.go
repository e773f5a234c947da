// Package finding holds the form in which commands report what is wrong.
package finding

import (
	"fmt"
	"slices"
)

// Severity says whether a finding stops a job.
type Severity string

// The severities. Only Error makes a command exit 1.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
	Info    Severity = "info"
)

// Finding is one fault or remark, with its cure.
type Finding struct {
	Code     string   `json:"code"`
	Severity Severity `json:"severity"`
	Message  string   `json:"message"`
	Fix      string   `json:"fix"`
	File     string   `json:"file,omitempty"`
	Line     int      `json:"line,omitempty"`
}

// NotCheckedCode marks a check that could not run. It has not passed.
const NotCheckedCode = "not-checked"

// New returns a finding whose message is formatted. Add the cure with WithFix.
func New(severity Severity, code, format string, args ...any) Finding {
	return Finding{Code: code, Severity: severity, Message: fmt.Sprintf(format, args...)}
}

// WithFix returns f with that cure.
func (f Finding) WithFix(fix string) Finding {
	f.Fix = fix
	return f
}

// NotChecked says that subject could not be checked, and why.
func NotChecked(subject, format string, args ...any) Finding {
	return New(Info, NotCheckedCode, "%s: %s", subject, fmt.Sprintf(format, args...))
}

// AnyError reports whether one of the findings has severity Error.
func AnyError(findings []Finding) bool {
	return slices.ContainsFunc(findings, func(f Finding) bool { return f.Severity == Error })
}
