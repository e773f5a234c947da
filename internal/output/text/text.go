// Package text keeps other people's strings from acting on a terminal.
package text

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Plain returns s with control characters and invalid bytes written as escapes.
func Plain(s string) string {
	var out strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if unicode.IsPrint(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(s[:size])
		} else {
			quoted := strconv.Quote(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return out.String()
}

// PlainJSON returns the same JSON with the control characters that encoding/json
// lets through, such as the one-character CSI, written as escapes.
func PlainJSON(encoded string) string {
	var out strings.Builder
	for _, r := range encoded {
		// Terminals obey nothing beyond the basic plane.
		if r == '\n' || r > 0xffff || unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			fmt.Fprintf(&out, `\u%04x`, r)
		}
	}
	return out.String()
}

// Count returns "1 device" or "2 devices".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
