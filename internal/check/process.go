package check

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Self is the running process, with the container's files under Root.
type Self struct{ Root string }

// Open implements [Process].
func (s Self) Open(path string) error {
	root, err := os.OpenRoot(s.Root)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	file, err := root.OpenFile("."+path, os.O_RDWR|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	return file.Close()
}

// Memlock implements [Process].
func (Self) Memlock() (soft, hard uint64, err error) {
	var limit unix.Rlimit
	err = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit)
	return limit.Cur, limit.Max, err
}

// Size implements [Process].
func (s Self) Size(path string) (uint64, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(filepath.Join(s.Root, path), &stat)
	return stat.Blocks * uint64(stat.Bsize), err //nolint:gosec // A block size is positive.
}

// Getenv implements [Process].
func (Self) Getenv(name string) string { return os.Getenv(name) }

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
