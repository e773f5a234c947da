package main

import (
	"encoding/json"
	"io"
	"strings"

	"github.com/fabricwire/fabricwire/internal/text"
)

func printJSON[T any](w io.Writer, value T) error {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := io.WriteString(w, text.PlainJSON(encoded.String()))
	return err
}

func printReport[R interface{ Print(io.Writer) error }](w io.Writer, output *choice, report R, failed bool) (err error) {
	if output.value == "json" {
		err = printJSON(w, report)
	} else {
		err = report.Print(w)
	}
	if err == nil && failed {
		return errReported
	}
	return err
}
