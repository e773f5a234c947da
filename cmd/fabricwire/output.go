package main

import (
	"bytes"
	"encoding/json"
	"io"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/fabricwire/fabricwire/internal/output/text"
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

// printYAML goes through printJSON, since YAML's parser refuses control characters as they are.
func printYAML[T any](w io.Writer, value T) error {
	var encoded bytes.Buffer
	if err := printJSON(&encoded, value); err != nil {
		return err
	}
	data, err := yaml.JSONToYAML(encoded.Bytes())
	if err == nil {
		_, err = w.Write(data)
	}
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
