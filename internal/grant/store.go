package grant

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/host/atomicfile"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

// A UID becomes part of file names and CDI names, where "_" separates fields.
var safeUID = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9-]{0,63}$`)

// Store keeps one file per claim. During a rolling update two processes share
// it, perhaps under different uids, so its files are group-writable.
//
// Nothing is synced to disk: no container outlives a boot, and state from
// another boot is dropped.
type Store struct {
	mu sync.Mutex
	// lock holds a stamp that every writer changes, which tells the other
	// process to read the files again.
	lock   *os.File
	ledger Ledger
}

// Ledger is the content of a Store while its lock is held.
type Ledger struct {
	dir, bootID string
	lock        *os.File
	loaded      bool
	stamp       [8]byte
	grants      []*Grant // in the order of their UIDs
	damaged     map[string]error
}

// OpenStore opens the store in the plugin's directory. It refuses state from a
// newer release, and leaves it as it is.
func OpenStore(pluginDir, bootID string) (*Store, error) {
	dir := filepath.Join(pluginDir, "claims")
	if err := os.MkdirAll(dir, 0o775); err != nil {
		return nil, fmt.Errorf("open claim state: %w", err)
	}
	lock, err := os.OpenFile(filepath.Join(pluginDir, "serialize.lock"), os.O_RDWR|os.O_CREATE, 0o660)
	if err != nil {
		return nil, fmt.Errorf("open claim state: %w", err)
	}
	s := &Store{lock: lock, ledger: Ledger{dir: dir, bootID: bootID, lock: lock}}
	if err := s.With(func(*Ledger) error { return nil }); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return s, nil
}

// HasStore reports whether a DRA driver has ever run under that name on the node.
func HasStore(kubeletDir, driver string) bool {
	_, err := os.Stat(filepath.Join(kubeletDir, "plugins", driver, "claims"))
	return !errors.Is(err, fs.ErrNotExist)
}

// Close releases the store's lock file.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lock.Close()
}

// With calls use with the current ledger, and shuts out every other user of the
// store meanwhile. Grants may be kept after use returns, but not changed.
func (s *Store) With(use func(*Ledger) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	fd := int(s.lock.Fd())
	if err := unix.Flock(fd, unix.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", s.lock.Name(), err)
	}
	defer func() { _ = unix.Flock(fd, unix.LOCK_UN) }()
	if err := s.ledger.refresh(); err != nil {
		return fmt.Errorf("read claim state: %w", err)
	}
	return use(&s.ledger)
}

func (l *Ledger) refresh() error {
	var stamp [8]byte
	if _, err := l.lock.ReadAt(stamp[:], 0); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if l.loaded && stamp == l.stamp {
		return nil
	}
	entries, err := os.ReadDir(l.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	l.loaded, l.grants, l.damaged = false, nil, map[string]error{}
	for _, entry := range entries {
		if err := l.load(entry.Name()); err != nil {
			return err
		}
	}
	l.loaded, l.stamp = true, stamp
	return nil
}

func (l *Ledger) load(name string) error {
	path := filepath.Join(l.dir, name)
	if atomicfile.IsScratch(name) {
		return os.Remove(path)
	}
	uid, isState := strings.CutSuffix(name, ".json")
	if !isState || !safeUID.MatchString(uid) {
		return nil
	}
	var g *Grant
	data, err := hostfs.Bytes(os.DirFS(l.dir), name, stateLimit)
	if err == nil {
		g, err = decode(data, uid, l.bootID)
	}
	switch {
	case errors.Is(err, errOtherBoot), err != nil && !errors.Is(err, errNewer) && predatesBoot(path):
		return os.Remove(path)
	case errors.Is(err, errNewer):
		return fmt.Errorf("%s: %w", path, err)
	case err != nil:
		l.damaged[uid] = fmt.Errorf("%s: %w", path, err)
	default:
		l.set(g)
	}
	return nil
}

// predatesBoot tells a file that a power cut left empty, boot id and all.
func predatesBoot(path string) bool {
	var uptime unix.Timespec
	info, err := os.Stat(path)
	return err == nil && unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) == nil && time.Since(info.ModTime()) > time.Duration(uptime.Nano())
}

// Get returns a claim's grant, or nil.
func (l *Ledger) Get(uid string) *Grant {
	if i, found := l.find(uid); found {
		return l.grants[i]
	}
	return nil
}

func (l *Ledger) find(uid string) (int, bool) {
	return slices.BinarySearchFunc(l.grants, uid, func(g *Grant, uid string) int { return strings.Compare(g.UID, uid) })
}

func (l *Ledger) set(g *Grant) {
	if i, found := l.find(g.UID); found {
		l.grants[i] = g
	} else {
		l.grants = slices.Insert(l.grants, i, g)
	}
}

// All returns the grants in a fixed order.
func (l *Ledger) All() []*Grant {
	return slices.Clone(l.grants)
}

// Damaged returns, by claim UID, why a state file could not be read.
func (l *Ledger) Damaged() map[string]error { return maps.Clone(l.damaged) }

// Put stores a grant in place of any other with its UID.
func (l *Ledger) Put(g *Grant) error {
	if !safeUID.MatchString(g.UID) {
		return fmt.Errorf("store claim %s: %q is not a UID", g, g.UID)
	}
	data, err := encode(g, l.bootID)
	if err == nil {
		err = l.touch()
	}
	if err == nil {
		err = atomicfile.WriteWithDir(filepath.Join(l.dir, g.UID+".json"), data, 0o660)
	}
	if err != nil {
		return fmt.Errorf("store claim %s: %w", g, err)
	}
	l.set(g)
	delete(l.damaged, g.UID)
	return nil
}

// Delete removes a claim's state, readable or not.
func (l *Ledger) Delete(uid string) error {
	i, found := l.find(uid)
	if !found && l.damaged[uid] == nil {
		return nil
	}
	err := l.touch()
	if err == nil {
		err = os.Remove(filepath.Join(l.dir, uid+".json"))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("remove claim state: %w", err)
	}
	if found {
		l.grants = slices.Delete(l.grants, i, i+1)
	}
	delete(l.damaged, uid)
	return nil
}

// touch comes before the change, so that a writer killed in between is noticed too.
func (l *Ledger) touch() error {
	_, _ = rand.Read(l.stamp[:])
	_, err := l.lock.WriteAt(l.stamp[:], 0)
	return err
}
