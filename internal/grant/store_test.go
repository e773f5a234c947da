package grant

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

func open(t *testing.T, dir, bootID string) *Store {
	t.Helper()
	s, err := OpenStore(t.Context(), dir, bootID)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func holding(uid, device string) *Grant {
	return &Grant{UID: uid, Namespace: "ml", Name: "claim-" + uid, Holdings: []Holding{{Request: "r", Device: device}}}
}

func dirWithState(t *testing.T, content []byte) (dir, file string) {
	t.Helper()
	dir = t.TempDir()
	file = filepath.Join(dir, "claims", "u1.json")
	testkit.Must(t, errors.Join(os.Mkdir(filepath.Dir(file), 0o755), os.WriteFile(file, content, 0o644)))
	return dir, file
}

func golden(t *testing.T) []byte {
	t.Helper()
	data, err := os.ReadFile("testdata/state-v1.json")
	testkit.Must(t, err)
	return data
}

func TestOnlyTheOtherProcessOutdatesAStore(t *testing.T) {
	dir := t.TempDir()
	writer, reader := open(t, dir, "boot"), open(t, dir, "boot")
	testkit.Must(t, writer.With(t.Context(), func(l *Ledger) error { return l.Put(holding("u1", "a")) }))
	if writer.Outdated() || !reader.Outdated() {
		t.Errorf("the writer is outdated: %t; the reader: %t", writer.Outdated(), reader.Outdated())
	}
	testkit.Must(t, reader.With(t.Context(), func(*Ledger) error { return nil }))
	if reader.Outdated() {
		t.Error("the reader is still outdated once it has read")
	}
}

func TestVersion1StateOpensWhole(t *testing.T) {
	dir, _ := dirWithState(t, golden(t))
	want := &Grant{
		UID: "u1", Namespace: "ml", Name: "job-efa", PodClaimName: "efa", Pods: []Pod{{Name: "job", UID: "p1"}}, ViaNRI: true,
		Holdings: []Holding{{
			Request: "nic/fast", Pool: "node", Device: "pci-0000-4f-00-0", ShareID: "s1", Admin: true,
			Terms: Terms{Memlock: 64 << 20, UMAD: true, Mounts: []cdi.Mount{{HostPath: "/opt/amazon/efa", ContainerPath: "/opt/efa", Writable: true}}},
		}},
	}
	testkit.Must(t, open(t, dir, "boot").With(t.Context(), func(l *Ledger) error {
		if got := l.Get("u1"); !reflect.DeepEqual(got, want) {
			t.Errorf("got %#v", got)
		}
		return nil
	}))
}

func TestStateFromAnotherBootIsDropped(t *testing.T) {
	dir, file := dirWithState(t, golden(t))
	testkit.Must(t, open(t, dir, "next boot").With(t.Context(), func(l *Ledger) error {
		if _, err := os.Stat(file); err == nil || len(l.All())+len(l.Damaged()) > 0 {
			t.Error("it is still there")
		}
		return nil
	}))
}

func TestNewerStateIsRefusedAndLeftIntact(t *testing.T) {
	const newer = `{"version":2,"bootID":"boot","holdings":"changed shape"}`
	dir, file := dirWithState(t, []byte(newer))
	if _, err := OpenStore(t.Context(), dir, "boot"); err == nil || !strings.Contains(err.Error(), file+": it was written by a newer fabricwire") {
		t.Errorf("got %v", err)
	}
	if data, _ := os.ReadFile(file); string(data) != newer {
		t.Errorf("the file now holds %q", data)
	}
}

func TestStateCutAtAnyByteIsDamagedAndCanStillBeDeleted(t *testing.T) {
	whole := golden(t)
	for n := range len(whole) - 1 {
		if g, err := decode(whole[:n], "u1", "boot"); err == nil || errors.Is(err, errOtherBoot) {
			t.Fatalf("%d bytes gave %v, %v", n, g, err)
		}
	}
	dir, file := dirWithState(t, whole[:40])
	testkit.Must(t, open(t, dir, "boot").With(t.Context(), func(l *Ledger) error {
		if l.Damaged()["u1"] == nil {
			t.Error("not reported as damaged")
		}
		return l.Delete("u1")
	}))
	if _, err := os.Stat(file); err == nil {
		t.Error("the file is still there")
	}
}

func TestOnlyOneOfManyRacingClaimsGetsADevice(t *testing.T) {
	dir := t.TempDir()
	var (
		racers  sync.WaitGroup
		winners atomic.Int32
	)
	for i := range 16 {
		store, g := open(t, dir, "boot"), holding(fmt.Sprint("u", i), "card")
		racers.Go(func() {
			err := store.With(t.Context(), func(l *Ledger) error {
				if err := g.Conflicts(l.All()); err != nil {
					return err
				}
				return l.Put(g)
			})
			if err == nil {
				winners.Add(1)
			}
		})
	}
	if racers.Wait(); winners.Load() != 1 {
		t.Errorf("%d claims got the card", winners.Load())
	}
}

func TestAdminAccessAndSharesNeverConflict(t *testing.T) {
	first, second, admin, share := holding("a", "card"), holding("b", "card"), holding("c", "card"), holding("d", "card")
	admin.Holdings[0].Admin, share.Holdings[0].ShareID = true, "s"
	if err := second.Conflicts([]*Grant{first}); err == nil || !strings.Contains(err.Error(), "claim ml/claim-a (uid a) still holds card") {
		t.Errorf("got %v", err)
	}
	testkit.Must(t, errors.Join(first.Conflicts([]*Grant{first, admin}), admin.Conflicts([]*Grant{first}), share.Conflicts([]*Grant{share, admin})))
}

func TestAShareAndAWholeCardConflictWhicheverCameFirst(t *testing.T) {
	whole, share, other := holding("a", "card"), holding("b", "card"), holding("c", "card")
	share.Holdings[0].ShareID, other.Holdings[0].ShareID = "1", "2"
	if whole.Conflicts([]*Grant{share}) == nil || share.Conflicts([]*Grant{whole}) == nil {
		t.Error("a claim for the whole card runs beside a share of it")
	}
	testkit.Must(t, share.Conflicts([]*Grant{other}))
}

func TestAUIDNeverBecomesAPath(t *testing.T) {
	err := open(t, t.TempDir(), "boot").With(t.Context(), func(l *Ledger) error { return l.Put(holding("../x", "card")) })
	if err == nil || !strings.Contains(err.Error(), "not a UID") {
		t.Errorf("got %v", err)
	}
}
