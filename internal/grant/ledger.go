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
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/host/atomicfile"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/host/wake"
)

// A UID becomes part of file names and CDI names, where "_" separates fields.
var safeUID = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9-]{0,63}$`)

// Ledger says who holds which of a node's cards: a file for each claim, and one
// for all resource limits. It is used only within [Store.With].
type Ledger struct {
	dir, limitsPath, bootID string
	// lock holds a stamp that every writer changes, which tells the other
	// process to read the files again.
	lock    *os.File
	stamp   atomic.Pointer[stamp]
	loaded  bool
	changed wake.Signal

	grants  []*Grant // in the order of their UIDs
	damaged map[string]error
	limits  Limits
	// limitsLost is true from finding their file unreadable until they are set again.
	limitsLost bool
	// waiting has the claims that later limits must leave their cards to, by UID. They are stored with the limits.
	waiting map[string]waiter
}

type stamp [8]byte

// readStamp also reports whether that is the one which this process knows. It needs no lock.
func (l *Ledger) readStamp() (now stamp, known bool, err error) {
	if _, err := l.lock.ReadAt(now[:], 0); err != nil && !errors.Is(err, io.EOF) {
		return now, false, err
	}
	last := l.stamp.Load()
	return now, last != nil && *last == now, nil
}

func (l *Ledger) refresh() error {
	now, known, err := l.readStamp()
	if err != nil || l.loaded && known {
		return err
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
	if err := l.loadLimits(); err != nil {
		return err
	}
	l.loaded = true
	l.stamp.Store(new(now))
	l.changed.Fire()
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
	return l.stopWaiting(g.UID)
}

// Delete removes a claim's state, readable or not.
func (l *Ledger) Delete(uid string) error {
	if err := l.stopWaiting(uid); err != nil {
		return err
	}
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
	l.changed.Fire()
	var next stamp
	_, _ = rand.Read(next[:])
	l.stamp.Store(&next)
	_, err := l.lock.WriteAt(next[:], 0)
	return err
}
