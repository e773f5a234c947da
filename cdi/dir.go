package cdi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/fabricwire/fabricwire/internal/host/atomicfile"
)

// Files are specs by file name. Each name ends in .json.
type Files map[string]*specs.Spec

// Dir is a spec directory that other vendors share. Its users must not run two
// operations on the same files at once.
type Dir string

// Write puts the files in place, each atomically. It leaves alone one that is
// right already, since any write makes the runtime reload every vendor's specs.
func (d Dir) Write(files Files) error {
	var errs []error
	for name, spec := range files {
		if err := d.write(filepath.Join(string(d), name), spec); err != nil {
			errs = append(errs, fmt.Errorf("update CDI spec: %w", err))
		}
	}
	return errors.Join(errs...)
}

func (d Dir) write(path string, spec *specs.Spec) error {
	data, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	old, readErr := os.ReadFile(path)
	if readErr == nil && bytes.Equal(old, data) {
		return nil
	}
	err = atomicfile.WriteWithDir(path, data, 0o664)
	if err != nil && readErr == nil {
		// No spec is better than one whose numbers are now another card's.
		_ = os.Remove(path)
	}
	return err
}

// Remove deletes a file, if it is there.
func (d Dir) Remove(name string) error {
	if err := os.Remove(filepath.Join(string(d), name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("remove CDI spec: %w", err)
	}
	return nil
}

// Sync makes the files whose names start with prefix equal to want.
func (d Dir) Sync(want Files, prefix string) error {
	entries, err := os.ReadDir(string(d))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("list CDI specs: %w", err)
	}
	var errs []error
	for _, entry := range entries {
		if want[entry.Name()] == nil && strings.HasPrefix(entry.Name(), prefix) {
			errs = append(errs, d.Remove(entry.Name()))
		}
	}
	return errors.Join(append(errs, d.Write(want))...)
}
