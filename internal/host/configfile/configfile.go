// Package configfile reads the administrator's files, which are YAML or JSON.
package configfile

import (
	"bytes"
	"errors"
	"io"

	"go.yaml.in/yaml/v3"

	"github.com/fabricwire/fabricwire/internal/host/textfile"
)

// limit is the size of a ConfigMap.
const limit = 1 << 20

// Each passes the documents of a file to use, until that fails. A field that T lacks is an error.
func Each[T any](r io.Reader, use func(T) error) error {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err != nil {
		return err
	}
	if len(data) > limit {
		return errors.New("the file is over 1 MiB")
	}
	if data, err = textfile.Decode(data); err != nil {
		return err
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	for {
		var document T
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := use(document); err != nil {
			return err
		}
	}
}
