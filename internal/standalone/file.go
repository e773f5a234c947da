package standalone

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/fabricwire/fabricwire/internal/host/atomicfile"
)

const specMode = 0o644

// Save makes the file hold spec, readable by all, or removes it if spec is nil.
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
	if spec == nil {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	if err == nil && info.Mode().Perm() == specMode {
		if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, spec) {
			return nil
		}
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
