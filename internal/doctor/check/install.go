package check

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// Install copies this program into dir, since its image has no cp. The copy has
// no file capability.
func Install(dir string) error {
	if err := install(dir); err != nil {
		return fmt.Errorf("copy fabricwire into %s: %w", dir, err)
	}
	return nil
}

func install(dir string) error {
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer func() { _ = self.Close() }()
	// An init container can run again while an earlier copy is running.
	duplicate, err := os.CreateTemp(dir, ".fabricwire-")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(duplicate.Name()) }()
	_, err = io.Copy(duplicate, self)
	if err = errors.Join(err, duplicate.Chmod(0o755), duplicate.Close()); err != nil {
		return err
	}
	return os.Rename(duplicate.Name(), filepath.Join(dir, "fabricwire"))
}
