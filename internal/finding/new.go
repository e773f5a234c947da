package finding

import "fmt"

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
