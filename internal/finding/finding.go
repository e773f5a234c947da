// Package finding holds the form in which commands report what is wrong.
package finding

import "slices"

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

// AnyError reports whether one of the findings has severity Error.
func AnyError(findings []Finding) bool {
	return slices.ContainsFunc(findings, func(f Finding) bool { return f.Severity == Error })
}
