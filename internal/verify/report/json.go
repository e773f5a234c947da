package report

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"strings"

	"github.com/fabricwire/fabricwire/internal/output/text"
)

// WriteJSON encodes one node at a time, since a large cluster's text would outweigh all else that the command holds.
func (r *Report) WriteJSON(w io.Writer) error {
	head := *r
	head.Nodes = []Node{}
	encoded, err := indented(head, "")
	if err != nil {
		return err
	}
	out := bufio.NewWriter(w) // it keeps its first error for Flush
	_, _ = out.WriteString(strings.TrimSuffix(encoded, "]\n}"))
	separator := "\n    "
	for _, node := range r.Nodes {
		if encoded, err = indented(node, "    "); err != nil {
			return err
		}
		_, _ = out.WriteString(separator + encoded)
		separator = ",\n    "
	}
	_, _ = out.WriteString("\n  ]\n}\n")
	return out.Flush()
}

func indented[T Report | Node](value T, prefix string) (string, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent(prefix, "  ")
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return text.PlainJSON(strings.TrimSpace(encoded.String())), err
}
