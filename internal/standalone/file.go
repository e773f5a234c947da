package standalone

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/fabricwire/fabricwire/internal/host/atomicfile"
)

const specMode = 0o644

// Save makes the file hold spec, readable by all, or removes it if spec is nil.
// It removes no file but a spec of its own, and replaces no other vendor's spec.
func Save(path string, spec []byte) error {
	if err := save(path, spec); err != nil {
		return fmt.Errorf("save CDI spec: %w", err)
	}
	return nil
}

func save(path string, spec []byte) error {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		// Such as /dev/null or a pipe, which must be neither replaced nor removed.
		return os.WriteFile(path, spec, specMode)
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	var old []byte
	if err == nil {
		old, err = os.ReadFile(path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return write(path, spec)
	}
	if err != nil {
		return err
	}
	if spec != nil && bytes.Equal(old, spec) && info.Mode().Perm() == specMode {
		return nil
	}
	switch found := kindOf(old); {
	// A spec that was cut short can end within its kind.
	case !strings.HasPrefix(kind, found):
		return fmt.Errorf("%s is of kind %s, not %s, so it was left alone; give another --output", path, found, kind)
	case spec == nil && found == "" && len(old) > 0:
		return fmt.Errorf("there are no devices, but %s is no spec of kind %s, so it was not removed; give another --output", path, kind)
	}
	return write(path, spec)
}

// kindOf returns the kind of a spec in YAML or JSON, or "" for any other content.
func kindOf(content []byte) string {
	var spec struct {
		Kind string `json:"kind"`
	}
	if yaml.Unmarshal(content, &spec) != nil {
		return ""
	}
	return spec.Kind
}

func write(path string, spec []byte) error {
	if spec == nil {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	if err := makeDir(filepath.Dir(path)); err != nil {
		return err
	}
	return atomicfile.WriteDurably(path, spec, specMode)
}

// makeDir ignores the umask, so that rootless engines can reach the spec.
func makeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDir(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.Chmod(dir, 0o755)
}
