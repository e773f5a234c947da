// Package source reads YAML and JSON manifests as people keep them, and edits them by splicing text, so that
// all text outside an edit stays as it was.
package source

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/fabricwire/fabricwire/internal/host/textfile"
)

// The limits of one file. Below them, the cost of reading and editing is linear in its size.
const (
	MaxBytes     = 8 << 20
	MaxDocuments = 50_000
	MaxValues    = 500_000
	maxDepth     = 200
	// maxAliasValues bounds what aliases add when they are expanded. A string counts once per 64 bytes.
	maxAliasValues = 500_000
)

// An Error says why a file cannot be read as a manifest.
type Error struct {
	Line    int // 0 when the fault is not on one line
	Message string
	Fix     string
	// Helm is set when the file is a Go template rather than a manifest.
	Helm bool
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.Message + "; " + e.Fix
	}
	return fmt.Sprintf("line %d: %s; %s", e.Line, e.Message, e.Fix)
}

// A File is a sequence of documents whose texts, joined, are the whole file.
type File struct {
	Documents []*Document
}

// A Document is one YAML document or JSON value, with the comments and the separator before it.
type Document struct {
	// Root is nil when the document holds nothing but comments.
	Root    *Node
	text    string
	newline string
}

// Open is [Read] for the file with a name.
func Open(name string) (*File, error) {
	r, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	return Read(r)
}

// Read parses a manifest file. A fault in the content is an *Error.
func Read(r io.Reader) (*File, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxBytes {
		return nil, &Error{Message: fmt.Sprintf("the file is larger than %d MiB", MaxBytes>>20), Fix: "split it into several files"}
	}
	data, err = textfile.Decode(data)
	if damage, ok := errors.AsType[*textfile.DamageError](err); ok {
		return nil, &Error{Line: damage.Line, Message: textfile.Cause, Fix: textfile.Fix}
	} else if err != nil {
		return nil, err
	}
	text := string(data)
	if mostValues(text) > MaxValues {
		return nil, &Error{Message: fmt.Sprintf("the file has more than %d values", MaxValues), Fix: "split it into several files"}
	}
	texts := splitDocuments(text)
	if len(texts) > MaxDocuments {
		return nil, &Error{Message: fmt.Sprintf("the file has more than %d documents", MaxDocuments), Fix: "split it into several files"}
	}
	file := &File{}
	line, newline, budget := 1, lineEnding(text, "\n"), maxAliasValues
	for _, text := range texts {
		root, err := parse(text, line, &budget)
		if err != nil {
			return nil, err
		}
		file.Documents = append(file.Documents, &Document{Root: root, text: text, newline: lineEnding(text, newline)})
		line += len(lineStarts(text)) - 1
	}
	return file, nil
}

// mostValues counts the marks that can lead to a value, wherever they stand. It has to come before the parser, which
// takes some hundred bytes for each value and cannot be stopped.
func mostValues(text string) (count int) {
	for i := range len(text) {
		switch text[i] {
		case ',', '[', '{', ':':
			count++
		case '-', '?':
			if i+1 == len(text) || isSpace(text[i+1]) {
				count++
			}
		}
	}
	return count
}

// Bytes returns the file with its edits, as UTF-8 without a byte-order mark.
func (f *File) Bytes() []byte {
	var text []byte
	for _, doc := range f.Documents {
		text = append(text, doc.text...)
	}
	return text
}

// splitDocuments cuts as kubectl does: between the values of a JSON stream, or else before each "---" line.
func splitDocuments(text string) []string {
	cuts := jsonBoundaries(text)
	if cuts == nil {
		for _, start := range lineStarts(text) {
			if start > 0 && startsWithSeparator(text[start:]) {
				cuts = append(cuts, start)
			}
		}
	}
	texts, start := make([]string, 0, len(cuts)+1), 0
	for _, cut := range cuts {
		texts, start = append(texts, text[start:cut]), cut
	}
	return append(texts, text[start:])
}

func startsWithSeparator(text string) bool {
	rest, ok := strings.CutPrefix(text, "---")
	return ok && (rest == "" || isSpace(rest[0]))
}

// jsonBoundaries returns the offset of every value but the first, or nil unless text is a JSON stream.
func jsonBoundaries(text string) []int {
	if !startsWithBrace(text) {
		return nil
	}
	// A variable may stand where a number will be.
	plain := variable.ReplaceAllFunc([]byte(text), func(v []byte) []byte { return bytes.Repeat([]byte("1"), len(v)) })
	var cuts []int
	for decoder := json.NewDecoder(bytes.NewReader(plain)); len(cuts) < MaxDocuments; {
		var value json.RawMessage
		if decoder.Decode(&value) != nil || value[0] != '{' {
			return nil
		}
		next := skipSpace(text, int(decoder.InputOffset()))
		if next == len(text) {
			break
		}
		cuts = append(cuts, next)
	}
	return cuts
}

func startsWithBrace(text string) bool {
	return strings.HasPrefix(text[skipSpace(text, 0):], "{")
}

var lineBreak = regexp.MustCompile(`\r\n|\r|\n`)

func lineEnding(text, fallback string) string {
	if found := lineBreak.FindString(text); found != "" {
		return found
	}
	return fallback
}
