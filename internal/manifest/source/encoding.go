package source

import (
	"bytes"
	"strings"
	"unicode/utf8"

	xencoding "golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

// An encoding is how a file's text is stored: a byte-order mark, which may be empty, and what follows it.
type encoding struct {
	mark  string
	codec xencoding.Encoding
}

var encodings = []encoding{
	{"\xff\xfe", unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)},
	{"\xfe\xff", unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)},
	{"\xef\xbb\xbf", xencoding.Nop},
	{"", xencoding.Nop},
}

const encodingFix = "save it as UTF-8, or as UTF-16 with a byte-order mark"

func decode(data []byte) (string, encoding, error) {
	var enc encoding
	for _, enc = range encodings {
		if bytes.HasPrefix(data, []byte(enc.mark)) {
			break
		}
	}
	text, err := enc.codec.NewDecoder().String(string(data[len(enc.mark):]))
	// The decoder replaces what is broken, so a file that does not encode back to itself would be damaged by an edit.
	if again, _ := enc.encode(text); err != nil || !bytes.Equal(again, data) {
		return "", enc, &Error{Message: "the file starts like UTF-16 but is not", Fix: encodingFix}
	}
	if bad := strings.IndexByte(text, 0); bad >= 0 || !utf8.ValidString(text) {
		if bad < 0 {
			bad = strings.IndexRune(text, utf8.RuneError)
		}
		return "", enc, &Error{Line: len(lineStarts(text[:bad])), Message: "the file is not UTF-8 text", Fix: encodingFix}
	}
	return text, enc, nil
}

func (e encoding) encode(text string) ([]byte, error) {
	encoded, err := e.codec.NewEncoder().String(text)
	return []byte(e.mark + encoded), err
}
