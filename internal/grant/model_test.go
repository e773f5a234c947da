package grant

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
)

// model is what a store should hold: each claim's device, or damaged.
type model map[string]string

const damaged = "damaged"

func contents(l *Ledger) model {
	seen := model{}
	for _, g := range l.All() {
		seen[g.UID] = g.Holdings[0].Device
	}
	for uid := range l.Damaged() {
		seen[uid] = damaged
	}
	return seen
}

// step makes one random change to both, as a driver or a fault would.
func (m model) step(r *rand.Rand, l *Ledger) error {
	uid, card := fmt.Sprint("u", r.IntN(6)), fmt.Sprint("card", r.IntN(4))
	switch r.IntN(8) {
	case 0, 1:
		delete(m, uid)
		return l.Delete(uid)
	case 2: // a writer is killed half-way
		l.loaded = false
		return errors.Join(l.touch(), os.WriteFile(filepath.Join(l.dir, ".fabricwire-1"), []byte("{"), 0o660))
	case 3:
		if m[uid] == "" {
			return nil
		}
		m[uid], l.loaded = damaged, false
		return errors.Join(l.touch(), os.Truncate(filepath.Join(l.dir, uid+".json"), int64(r.IntN(60))))
	}
	g := holding(uid, card)
	taken := slices.ContainsFunc(slices.Collect(maps.Keys(m)), func(other string) bool { return other != uid && m[other] == card })
	if err := g.Conflicts(l.All()); (err != nil) != taken {
		return fmt.Errorf("%s asks for %s in %v: %w", uid, card, m, err)
	}
	if taken {
		return nil
	}
	m[uid] = card
	return l.Put(g)
}

func TestConcurrentUsersOfAStoreFollowTheModel(t *testing.T) {
	for seed := range uint64(8) {
		dir, want := t.TempDir(), model{}
		// The file lock orders two processes in a way that the race detector cannot see.
		var processes sync.Mutex
		for round, process := range []*Store{open(t, dir, "boot"), open(t, dir, "boot"), open(t, dir, "boot")} {
			other := open(t, dir, "boot")
			var users sync.WaitGroup
			for user := range 4 {
				r, store := rand.New(rand.NewPCG(seed, uint64(4*round+user))), []*Store{process, other}[user%2]
				users.Go(func() {
					for range 40 {
						err := store.With(t.Context(), func(l *Ledger) error {
							if !processes.TryLock() {
								return errors.New("two users hold the store at once")
							}
							defer processes.Unlock()
							if got := contents(l); !maps.Equal(got, want) {
								return fmt.Errorf("saw %v, want %v", got, want)
							}
							return want.step(r, l)
						})
						if err != nil {
							t.Errorf("seed %d: %v", seed, err)
							return
						}
					}
				})
			}
			users.Wait()
		}
	}
}
