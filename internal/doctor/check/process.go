package check

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Self is the running process, with the container's files under Root.
type Self struct{ Root string }

// Open implements [Process].
func (s Self) Open(path string) error {
	file, err := s.open(path)
	if err != nil {
		return err
	}
	return file.Close()
}

func (s Self) open(path string) (*os.File, error) {
	root, err := os.OpenRoot(s.Root)
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	return root.OpenFile("."+path, os.O_RDWR|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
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

// LookupEnv implements [Process].
func (Self) LookupEnv(name string) (string, bool) { return os.LookupEnv(name) }
