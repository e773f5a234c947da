package device

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

// watch returns a function that waits for a snapshot. It gives up before the
// slow rescan, so only events can satisfy it.
func watch(t *testing.T, h *Host) func(what string, ok func(Snapshot) bool) {
	snapshots, done := make(chan Snapshot, 1000), make(chan error)
	go func() { done <- h.Watch(t.Context(), func(s Snapshot) { snapshots <- s }) }()
	t.Cleanup(func() { testkit.Must(t, <-done) })
	return func(what string, ok func(Snapshot) bool) {
		t.Helper()
		for deadline := time.After(rescanInterval - time.Second); ; {
			select {
			case s := <-snapshots:
				if ok(s) {
					return
				}
			case <-deadline:
				t.Fatalf("never saw %s", what)
			}
		}
	}
}

func settledWith(n int) func(Snapshot) bool {
	return func(s Snapshot) bool { return !s.Settling && len(s.Devices) == n }
}

func TestWatchFollowsADeviceFromBeforeItsModuleLoads(t *testing.T) {
	h, dir := onDisk(t, simulate.Machine{})
	await := watch(t, h)
	await("an empty host", settledWith(0))

	nic := machine(t, "c5n.18xlarge").NICs[0]
	nic.IBName = "efa_0"
	testkit.Must(t, simulate.Add(dir, nic))
	await("the device", settledWith(1))

	testkit.Must(t, simulate.Rename(dir, nic, "rdmap0s31"))
	nic.IBName = "rdmap0s31"
	await("the new name", func(s Snapshot) bool {
		d, ok := s.Find("pci-0000-00-1f-0")
		return ok && d.IBName == nic.IBName
	})

	node := filepath.Join(dir, "dev/infiniband/uverbs0")
	testkit.Must(t, os.Rename(node, filepath.Join(dir, "aside")))
	await("the missing node", func(s Snapshot) bool { return len(s.Skipped) == 1 && s.Skipped[0].Code == NodeMissing })
	testkit.Must(t, os.Rename(filepath.Join(dir, "aside"), node))
	await("the late node", settledWith(1))

	testkit.Must(t, simulate.Remove(dir, nic))
	await("the removal", func(s Snapshot) bool { return len(s.Devices) == 0 })
	nic.Verbs = 7
	testkit.Must(t, simulate.Add(dir, nic))
	await("the new number", func(s Snapshot) bool { return len(s.Devices) == 1 && s.Devices[0].Nodes[0].Minor == 199 })
}

func TestAHalfFilledNodeIsNotOfferedUntilItFillsOrStalls(t *testing.T) {
	whole := scan(t, FromFS(machine(t, "p4d.24xlarge").FS()))
	probed := func(n int) Snapshot {
		s := Snapshot{Devices: whole.Devices[:n]}
		for _, d := range whole.Devices[n:] {
			s.Skipped = append(s.Skipped, Skipped{Name: d.Name, Code: DriverNotBound})
		}
		return s
	}
	start := time.Now()
	settle, offered := settler{waitUntil: start.Add(settleLimit)}, Snapshot{}
	for _, step := range []struct{ ms, present, offered int }{
		{0, 1, 0}, {4000, 2, 0}, {8000, 3, 0}, // slow, but making progress
		{13500, 3, 3},                // stalled: the three are served
		{20000, 4, 3}, {20400, 4, 4}, // the last comes late
		{21000, 2, 2}, // a loss shows at once
	} {
		s := probed(step.present)
		s.Settling = settle.observe(s, start.Add(time.Duration(step.ms)*time.Millisecond))
		if offered = s.Offered(offered); len(offered.Devices) != step.offered {
			t.Errorf("at %+v: %d offered", step, len(offered.Devices))
		}
	}
}

func TestAHungCardIsSkippedAndComesBackWhenItAnswers(t *testing.T) {
	files := machine(t, "p4d.24xlarge").FS()
	synctest.Test(t, func(t *testing.T) {
		answer := make(chan struct{})
		var stuck atomic.Int32
		h := FromFS(interceptFS{files, func(name string) error {
			if strings.HasSuffix(name, "rdmap32s27/ports/1/state") {
				stuck.Add(1)
				<-answer
			}
			return nil
		}})
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		var last atomic.Pointer[Snapshot]
		go func() { _ = h.Watch(ctx, func(s Snapshot) { last.Store(&s) }) }()

		time.Sleep(10*rescanInterval + time.Second)
		if s := last.Load(); len(s.Devices) != 3 || s.Skipped[0].Code != Unreadable || stuck.Load() != 1 {
			t.Errorf("%d reads are stuck, and the snapshot is %+v", stuck.Load(), s)
		}
		close(answer)
		time.Sleep(time.Second)
		if s := last.Load(); len(s.Devices) != 4 {
			t.Errorf("got %+v", s)
		}
	})
}

func TestOnlyANodeOfSoundCardsIsScannedLessOften(t *testing.T) {
	efas, cards := scan(t, FromFS(machine(t, "p4d.24xlarge").FS())), scan(t, FromFS(machine(t, "infiniband").FS()))
	broken := efas
	broken.Skipped = []Skipped{{Code: DriverNotBound}}
	if nextScan(efas) != efaRescanInterval || nextScan(cards) != soundRescanInterval || nextScan(broken) != rescanInterval || nextScan(Snapshot{}) != rescanInterval {
		t.Errorf("the next scan of EFAs is in %s, of InfiniBand in %s, beside a broken card in %s, and of nothing in %s",
			nextScan(efas), nextScan(cards), nextScan(broken), nextScan(Snapshot{}))
	}
}

func TestWatchPollsAPortThatGoesDownAndComesBack(t *testing.T) {
	m := machine(t, "roce")
	h, dir := onDisk(t, m)
	await := watch(t, h)
	await("the cards", settledWith(3))
	// With no counter to show the earlier link, only the Host's own memory tells this card from a spare.
	testkit.Must(t, os.WriteFile(filepath.Join(dir, m.NICs[1].SysPath(), "ports/1/state"), []byte(simulate.Down), 0o644))
	await("the dead port", func(s Snapshot) bool { return len(s.Devices) == 3 && !s.Devices[1].Up() && !s.Devices[1].Spare })
	testkit.Must(t, simulate.SetPortState(dir, m.NICs[1], simulate.Active))
	await("its return", func(s Snapshot) bool { return len(s.Devices) == 3 && s.Devices[1].Up() })
}

func TestThePollFollowsRatesAndPCIeLinksLessOften(t *testing.T) {
	m := machine(t, "sriov")
	h, dir := onDisk(t, m)
	for name, change := range map[string]func() error{
		"rate":  func() error { return simulate.SetRate(dir, m.NICs[3], "25 Gb/sec (1X EDR)") },
		"width": func() error { return simulate.SetPCIeWidth(dir, m.NICs[5], 4) },
	} {
		devices := scan(t, h).Devices
		synctest.Test(t, func(t *testing.T) {
			h, err := Open(dir)
			testkit.Must(t, err)
			defer h.pollLinks(t.Context(), devices)()
			time.Sleep(2*speedRounds*portInterval + time.Second)
			idle := len(h.stale)
			testkit.Must(t, change())
			time.Sleep(speedRounds * portInterval)
			if idle != 0 || len(h.stale) != 1 {
				t.Errorf("%d scans were asked for before the %s changed, and %d after", idle, name, len(h.stale))
			}
		})
	}
}
