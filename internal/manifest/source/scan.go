package source

import (
	"strings"
	"unicode/utf8"
)

// The parser tells where a value starts, as a line and a column. These functions find everything else in the text.

func isBlank(c byte) bool { return c == ' ' || c == '\t' }
func isBreak(c byte) bool { return c == '\n' || c == '\r' }
func isSpace(c byte) bool { return isBlank(c) || isBreak(c) }

// isBreakRune includes the three line breaks that YAML 1.1 has beyond ASCII.
func isBreakRune(r rune) bool {
	return r == '\n' || r == '\r' || r == '\u0085' || r == '\u2028' || r == '\u2029'
}

func lineStarts(text string) []int {
	starts := []int{0}
	for i, r := range text {
		if isBreakRune(r) && !strings.HasPrefix(text[i:], "\r\n") {
			starts = append(starts, i+utf8.RuneLen(r))
		}
	}
	return starts
}

func has(text string, at int, c byte) bool { return at < len(text) && text[at] == c }

func skipWhile(text string, at int, match func(byte) bool) int {
	for at < len(text) && match(text[at]) {
		at++
	}
	return at
}

func skipSpace(text string, at int) int  { return skipWhile(text, at, isSpace) }
func skipBlanks(text string, at int) int { return skipWhile(text, at, isBlank) }

func skipBlanksBack(text string, at int) int {
	for at > 0 && isBlank(text[at-1]) {
		at--
	}
	return at
}

func lineEnd(text string, at int) int {
	return skipWhile(text, at, func(c byte) bool { return !isBreak(c) })
}

func nextLine(text string, at int) int {
	at = lineEnd(text, at)
	if strings.HasPrefix(text[at:], "\r\n") {
		return at + 2
	}
	return min(at+1, len(text))
}

func lineStart(text string, at int) int { return strings.LastIndexAny(text[:at], "\r\n") + 1 }

// startsLine reports whether only indentation comes before at.
func startsLine(text string, at int) bool {
	at = skipBlanksBack(text, at)
	return at == 0 || isBreak(text[at-1])
}

// indentAt returns the white space that puts new text in the column of at.
func indentAt(text string, at int) string {
	if startsLine(text, at) {
		return text[skipBlanksBack(text, at):at]
	}
	return strings.Repeat(" ", utf8.RuneCountInString(text[lineStart(text, at):at]))
}

// nextToken skips white space and comments.
func nextToken(text string, at int) int {
	for at = skipSpace(text, at); has(text, at, '#'); {
		at = skipSpace(text, lineEnd(text, at))
	}
	return at
}

// skipProperties skips the anchor and the tag that a value may start with. It returns where they end and where the
// value proper begins.
func skipProperties(text string, at int) (end, body int) {
	end = at
	for range 2 {
		if has(text, at, '&') || has(text, at, '!') {
			end = skipWhile(text, at, func(c byte) bool { return !isSpace(c) && c != ',' && c != ']' && c != '}' })
			at = nextToken(text, end)
		}
	}
	return end, at
}

// quotedEnd returns the offset after the quoted scalar that starts at at.
func quotedEnd(text string, at int) int {
	if at >= len(text) {
		return len(text)
	}
	quote := text[at]
	for at++; at < len(text); at++ {
		switch {
		case quote == '"' && text[at] == '\\', quote == '\'' && strings.HasPrefix(text[at:], "''"):
			at++
		case text[at] == quote:
			return at + 1
		}
	}
	return len(text)
}

// unquotedEnd returns the offset after a plain or block scalar. Those have no escapes, and folding changes only
// white space, so the scalar ends after as many visible characters as its value has.
func unquotedEnd(text string, at int, value string) int {
	visible := func(r rune) bool { return r != ' ' && r != '\t' && !isBreakRune(r) }
	left := 0
	for _, r := range value {
		if visible(r) {
			left++
		}
	}
	for left > 0 && at < len(text) {
		r, size := utf8.DecodeRuneInString(text[at:])
		if at += size; visible(r) {
			left--
		}
	}
	return at
}
