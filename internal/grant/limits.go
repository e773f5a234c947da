package grant

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/fabricwire/fabricwire/internal/host/atomicfile"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

// Limits are what pods hold through the device plugin API, by the [Hold.Key] of each card or share.
//
// The kubelet has its own record, but writes it only after it has been answered, and
// under no lock. This one lets a claim and a limit be admitted one after the other.
type Limits map[string]Limit

// Limit is one [Hold] of a pod.
type Limit struct {
	// Resource is empty in the ledger of an older release.
	Resource string `json:"resource,omitempty"`
	// Booked is when the id was last allocated, or else first found in use.
	Booked time.Time `json:"booked"`
	// Namespace and Pod are empty until the kubelet tells them. It names no pod when it allocates.
	Namespace string `json:"namespace,omitempty"`
	Pod       string `json:"pod,omitempty"`
}

type limitsState struct {
	envelope
	Limits  Limits            `json:"limits"`
	Waiting map[string]waiter `json:"waiting,omitempty"`
}

// Limits returns a copy of the limits.
func (l *Ledger) Limits() Limits {
	limits := Limits{}
	maps.Copy(limits, l.limits)
	return limits
}

// SetLimits replaces the limits. They count in this process even if they cannot be stored.
func (l *Ledger) SetLimits(limits Limits) error {
	if maps.Equal(l.limits, limits) && !l.limitsLost {
		return nil
	}
	l.limits, l.limitsLost = limits, false
	return l.storeLimits()
}

func (l *Ledger) storeLimits() error {
	if err := errors.Join(l.touch(), l.writeLimits()); err != nil {
		return fmt.Errorf("store the cards that limits hold: %w", err)
	}
	return nil
}

func (l *Ledger) writeLimits() error {
	switch {
	case l.limitsLost:
		return nil // the other process must find them lost too
	case len(l.limits)+len(l.waiting) == 0:
		return os.RemoveAll(l.limitsPath)
	}
	data, err := json.Marshal(limitsState{envelope{stateVersion, l.bootID}, l.limits, l.waiting})
	if err != nil {
		return err
	}
	return atomicfile.Write(l.limitsPath, data, 0o660)
}

func (l *Ledger) loadLimits() error {
	l.limits, l.waiting, l.limitsLost = Limits{}, map[string]waiter{}, false
	dir, name := filepath.Split(l.limitsPath)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if atomicfile.IsScratch(entry.Name()) {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
	var stored limitsState
	data, err := hostfs.Bytes(os.DirFS(dir), name, stateLimit)
	if err == nil {
		stored, err = unseal[limitsState](data, l.bootID)
	}
	switch {
	case err == nil:
		maps.Copy(l.limits, stored.Limits)
		maps.Copy(l.waiting, stored.Waiting)
		maps.DeleteFunc(l.waiting, func(_ string, w waiter) bool { return w.Grant == nil })
	case errors.Is(err, errNewer):
		return fmt.Errorf("%s: %w", l.limitsPath, err)
	case errors.Is(err, errOtherBoot):
		return os.Remove(l.limitsPath)
	case !errors.Is(err, fs.ErrNotExist):
		l.limitsLost = true
	}
	return nil
}
