package doctor

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"github.com/pelletier/go-toml/v2"
)

// Redact returns only the parts of a file that the checks read, so that a capture gives the same findings and
// holds no secrets. It is for the files outside sys and dev.
func Redact(name string, original io.Reader) ([]byte, error) {
	if slices.Contains(installerLogs, name) {
		return redactLog(original)
	}
	limit := configLimit
	if isSpec(name) {
		limit = specLimit
	}
	data, err := readAll(original, limit)
	if err != nil {
		return nil, err
	}
	// A base spec is named like a CDI spec as a rule, and no TOML file is JSON too.
	var base baseSpec
	if json.Unmarshal(data, &base) == nil && (len(base.Process.Rlimits) > 0 || !isSpec(name)) {
		return json.Marshal(base)
	}
	if isSpec(name) {
		if parsed, err := parseSpec(data); err == nil {
			return json.Marshal(parsed)
		}
		return []byte("[not valid\n"), nil
	}
	file, err := parseRuntimeFile(name, data)
	if invalid, ok := errors.AsType[*configError](err); ok {
		return append(bytes.Repeat([]byte("\n"), invalid.line-1), "? not valid\n"...), nil
	}
	return toml.Marshal(file)
}

// redactLog keeps each phrase on its line, and leaves the other lines empty.
func redactLog(log io.Reader) ([]byte, error) {
	var out []byte
	line := 1
	err := readLog(log, func(p logPhrase) {
		out = append(out, bytes.Repeat([]byte("\n"), p.line-line)...)
		out, line = append(out, p.text+" "...), p.line
	})
	return append(out, '\n'), err
}
