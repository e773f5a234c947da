// Package textfile turns the files that people save into UTF-8. They may be UTF-8 with or without a byte-order
// mark, or UTF-16 with one, as PowerShell's ">" writes it.
package textfile

import (
	"bytes"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The cause of a [DamageError], and what to do about it.
const (
	Cause = "the file is not UTF-8 or UTF-16 text"
	Fix   = "save it as UTF-8, or as UTF-16 with a byte-order mark"
)

// DamageError says that a file is in another encoding, or is cut off within a character.
type DamageError struct{ Line int }

func (e *DamageError) Error() string {
	return fmt.Sprintf("line %d: %s; %s", e.Line, Cause, Fix)
}

// NewReader decodes r and lets damage pass. It suits text that is only searched, such as a log.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// Decode returns the text of a file, or a *DamageError if any of it would be lost.
func Decode(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	damage := "\x00"
	if !utf8.Valid(data) {
		// The decoder puts this character in place of broken UTF-16, and IndexAny takes broken UTF-8 for it too.
		damage += string(utf8.RuneError)
	}
	if at := bytes.IndexAny(text, damage); at >= 0 {
		count := func(ending string) int { return bytes.Count(text[:at], []byte(ending)) }
		return nil, &DamageError{Line: 1 + count("\n") + count("\r") - count("\r\n")}
	}
	return text, nil
}
