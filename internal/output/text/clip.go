package text

import (
	"strconv"
	"strings"
)

// Clip returns s as one plain line of at most limit bytes, with "..." in place
// of what did not fit.
func Clip(s string, limit int) string {
	s = Plain(strings.Join(strings.Fields(s), " "))
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit-len("...")], "") + "..."
}

// Some lists the first few names, and says how many more there are.
func Some(names []string, few int) string {
	if len(names) <= few {
		return strings.Join(names, ", ")
	}
	return strings.Join(names[:few], ", ") + " and " + strconv.Itoa(len(names)-few) + " more"
}
