package textfile

import (
	"errors"
	"io"
	"strings"
	"testing"
)

func TestEachEncodingGivesTheSameText(t *testing.T) {
	for stored, want := range map[string]string{
		"":                                 "",
		"é😀":                               "é😀",
		"\ufeffé😀":                         "é😀",
		"\xff\xfe\xe9\x00\x3d\xd8\x00\xde": "é😀",
		"\xfe\xff\x00\xe9\xd8\x3d\xde\x00": "é😀",
		"the author's own \ufffd":          "the author's own \ufffd",
	} {
		if got, err := Decode([]byte(stored)); err != nil || string(got) != want {
			t.Errorf("Decode(%q) = %q, %v", stored, got, err)
		}
		if got, err := io.ReadAll(NewReader(strings.NewReader(stored))); err != nil || string(got) != want {
			t.Errorf("NewReader(%q) gave %q, %v", stored, got, err)
		}
	}
}

func TestDamageIsRefusedWithItsLine(t *testing.T) {
	for name, c := range map[string]struct {
		stored string
		line   int
	}{
		"Windows-1252":              {"a\r\nb\rc\ncaf\xe9", 4},
		"Windows-1252 after a mark": {"\ufeffa\ncaf\xe9", 2},
		"UTF-16 without a mark":     {"a\x00b\x00", 1},
		"UTF-16 cut off":            {"\xff\xfe\n\x00a", 2},
		"half a surrogate pair":     {"\xff\xfe\x3d\xd8a\x00", 1},
		"UTF-32":                    {"\xff\xfe\x00\x00a\x00\x00\x00", 1},
	} {
		_, err := Decode([]byte(c.stored))
		if damage, ok := errors.AsType[*DamageError](err); !ok || damage.Line != c.line {
			t.Errorf("%s: got %v, want line %d", name, err, c.line)
		}
	}
}
