package grant

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/host/wake"
)

// lockRetry is the pause between tries for a lock that the other process has. flock cannot be given a deadline.
const lockRetry = 2 * time.Millisecond

// Store guards a node's [Ledger]. During a rolling update two processes share
// it, perhaps under different uids, so its files are group-writable.
//
// Nothing is synced to disk: no container outlives a boot, and state from
// another boot is dropped.
type Store struct {
	// turn is this process's lock, as a channel so that a wait for it can end.
	turn   chan struct{}
	ledger Ledger
}

// OpenStore opens the store in the plugin's directory. It refuses state from a
// newer release, and leaves it as it is.
func OpenStore(ctx context.Context, pluginDir, bootID string) (*Store, error) {
	dir := filepath.Join(pluginDir, "claims")
	if err := os.MkdirAll(dir, 0o775); err != nil {
		return nil, fmt.Errorf("open claim state: %w", err)
	}
	lock, err := os.OpenFile(filepath.Join(pluginDir, "serialize.lock"), os.O_RDWR|os.O_CREATE, 0o660)
	if err != nil {
		return nil, fmt.Errorf("open claim state: %w", err)
	}
	s := &Store{turn: make(chan struct{}, 1), ledger: Ledger{
		dir: dir, limitsPath: filepath.Join(pluginDir, "limits.json"), bootID: bootID, lock: lock,
	}}
	if err := s.With(ctx, func(*Ledger) error { return nil }); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return s, nil
}

// Close releases the store's lock file.
func (s *Store) Close() error {
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	return s.ledger.lock.Close()
}

// Changed returns a channel that is closed when this process next changes the
// ledger, or finds that the other one has.
func (s *Store) Changed() <-chan struct{} { return s.ledger.changed.Wait() }

// Outdated reports whether the other process may have changed the ledger since this one last used it. It waits for no lock.
func (s *Store) Outdated() bool {
	_, known, _ := s.ledger.readStamp()
	return !known
}

// Dirs returns the directories in which the other process's changes show.
func (s *Store) Dirs() []string { return []string{filepath.Dir(s.ledger.dir), s.ledger.dir} }

// With calls use with the current ledger, and shuts out every other user of the
// store meanwhile. It gives up waiting for them when ctx ends. Grants may be kept
// after use returns, but not changed.
func (s *Store) With(ctx context.Context, use func(*Ledger) error) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return fmt.Errorf("wait for the node's ledger: %w", context.Cause(ctx))
	}
	fd := int(s.ledger.lock.Fd())
	if err := flock(ctx, fd); err != nil {
		return fmt.Errorf("lock %s: %w", s.ledger.lock.Name(), err)
	}
	defer func() { _ = unix.Flock(fd, unix.LOCK_UN) }()
	if err := s.ledger.refresh(); err != nil {
		return fmt.Errorf("read claim state: %w", err)
	}
	return use(&s.ledger)
}

// Read returns what read finds in the store's ledger.
func Read[T any](ctx context.Context, s *Store, read func(*Ledger) T) (value T, err error) {
	err = s.With(ctx, func(l *Ledger) error {
		value = read(l)
		return nil
	})
	return value, err
}

func flock(ctx context.Context, fd int) error {
	for {
		err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB)
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return err
		}
		if !wake.Sleep(ctx, lockRetry) {
			return fmt.Errorf("another process has it: %w", context.Cause(ctx))
		}
	}
}
