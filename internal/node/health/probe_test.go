package health

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

// firmware is a p4d in a bubble, whose first card does as the test says. The others send no keep-alives.
type firmware struct {
	fs.ReadLinkFS
	*Probe
	snapshot device.Snapshot
	first    string
	// answers ends every wait.
	answers chan struct{}

	lock   sync.Mutex
	period time.Duration
	// The card has sent keep-alives from born until silent, if that is set.
	born, silent time.Time
	// deaf leaves commands unanswered, and stuck also the read of any counter.
	deaf, stuck    bool
	lost, commands int
}

func inBubble(t *testing.T, period time.Duration, test func(*testing.T, *firmware)) {
	synctest.Test(t, func(t *testing.T) {
		machine, err := simulate.Lookup("p4d.24xlarge")
		testkit.Must(t, err)
		f := &firmware{ReadLinkFS: machine.FS(), first: machine.NICs[0].SysPath(), answers: make(chan struct{}), period: period, born: time.Now().Add(-time.Hour)}
		defer close(f.answers)
		f.Probe = NewProbe(device.FromFS(f), func() {})
		f.snapshot, err = f.host.Scan()
		testkit.Must(t, err)
		test(t, f)
	})
}

func (f *firmware) Open(name string) (fs.File, error) {
	if !strings.Contains(name, f.first+"/") || path.Base(path.Dir(name)) != "hw_counters" || path.Base(name) == "retrans_pkts" {
		return f.ReadLinkFS.Open(name)
	}
	f.lock.Lock()
	value, waits := 0, f.stuck
	switch path.Base(name) {
	case KeepAlives:
		until := f.silent
		if until.IsZero() {
			until = time.Now()
		}
		value = int(until.Sub(f.born) / f.period)
	case LostCommands:
		value = f.lost
	default:
		f.commands++
		waits = waits || f.deaf
	}
	f.lock.Unlock()
	if waits {
		<-f.answers
	}
	return fstest.MapFS{"value": {Data: fmt.Appendln(nil, value)}}.Open("value")
}

func (f *firmware) set(change func()) {
	f.lock.Lock()
	defer f.lock.Unlock()
	change()
}

func (f *firmware) hang() { f.set(func() { f.silent, f.deaf = time.Now(), true }) }

// beat lets time pass, and returns the first card's fault.
func (f *firmware) beat(after time.Duration) Fault {
	time.Sleep(after)
	f.Beat(f.snapshot.Devices)
	synctest.Wait()
	return f.Faults()[f.snapshot.Devices[0].Name]
}

func (f *firmware) staysSound(t *testing.T, beats int) {
	t.Helper()
	for i := range beats {
		if f.beat(BeatInterval); len(f.Faults()) > 0 {
			t.Fatalf("after %d beats the faults are %v", i+1, f.Faults())
		}
	}
}

func TestAHungCardIsFoundAtItsOwnPace(t *testing.T) {
	for period, limit := range map[time.Duration]time.Duration{100 * time.Millisecond: 12 * time.Second, time.Second: 12 * time.Second, time.Minute: 130 * time.Second} {
		for phase := time.Duration(0); phase < BeatInterval; phase += 350 * time.Millisecond {
			inBubble(t, period, func(t *testing.T, f *firmware) {
				f.staysSound(t, 70)
				time.Sleep(phase)
				f.hang()
				for fault := f.beat(BeatInterval - phase); fault != hung; fault = f.beat(BeatInterval) {
					if time.Since(f.silent)+BeatInterval > limit {
						t.Fatalf("with a period of %s, a hang %s after a beat gives %v after %s", period, phase, fault, time.Since(f.silent))
					}
				}
				if len(f.Faults()) != 1 || f.Check(f.snapshot.Devices)() == nil || f.Check(f.snapshot.Devices[1:])() != nil {
					t.Errorf("the faults are %v, or the wrong card is refused", f.Faults())
				}
				f.set(func() { f.born, f.silent = time.Now(), time.Time{} })
				if fault := f.beat(BeatInterval); fault.Code != "" {
					t.Errorf("with its driver bound again, the card has %v", fault)
				}
			})
		}
	}
}

func TestACardThatHungBeforeTheStartIsFound(t *testing.T) {
	inBubble(t, time.Second, func(t *testing.T, f *firmware) {
		f.hang()
		f.staysSound(t, 3)
		if fault := f.beat(BeatInterval); fault != hung {
			t.Errorf("got %v", fault)
		}
	})
}

func TestNeitherSilenceNorSlownessAloneWithholdsACard(t *testing.T) {
	for name, c := range map[string]struct {
		change   func(*firmware)
		commands int
	}{
		"a sound card":                    {func(*firmware) {}, 0},
		"keep-alives stop, commands work": {func(f *firmware) { f.silent = time.Now() }, 1},
		"keep-alives slow down":           {func(f *firmware) { f.period, f.born = time.Minute, time.Now() }, 0},
		"commands hang, keep-alives come": {func(f *firmware) { f.deaf = true }, 0},
	} {
		inBubble(t, time.Second, func(t *testing.T, f *firmware) {
			f.staysSound(t, 5)
			f.set(func() { c.change(f) })
			if f.staysSound(t, 200); f.commands != c.commands {
				t.Errorf("%s: the card got %d commands, want %d", name, f.commands, c.commands)
			}
		})
	}
	inBubble(t, time.Second, func(t *testing.T, f *firmware) {
		f.born = time.Now()
		f.hang()
		if f.staysSound(t, 200); f.commands > 0 {
			t.Error("a card that never sent a keep-alive was asked")
		}
	})
}

// A starved process has late beats. A paused guest has too, and its cards stand still for as long.
func TestTimeInWhichNothingRanCountsAgainstNoCard(t *testing.T) {
	inBubble(t, time.Second, func(t *testing.T, f *firmware) {
		random := rand.New(rand.NewPCG(1, 2))
		for i := range 500 {
			gap := BeatInterval + time.Duration(random.IntN(2)*random.IntN(600))*time.Second
			if random.IntN(2) == 0 {
				// Even a command that is under way across the pause proves nothing.
				f.set(func() { f.born, f.deaf = f.born.Add(gap), true })
				if fault := f.beat(gap); fault.Code != "" {
					t.Fatalf("pause %d, of %s, gives %v", i, gap, fault)
				}
			}
			if fault := f.beat(gap); fault.Code != "" {
				t.Fatalf("gap %d, of %s, gives %v", i, gap, fault)
			}
		}
	})
}

// Beats are cheap, so a starved process can keep them up while a read or a command has yet to reach its card.
func TestBeatsAloneCountAgainstNoCard(t *testing.T) {
	for want, wait := range map[Fault]func(*firmware){hung: (*firmware).hang, stalled: func(f *firmware) { f.set(func() { f.stuck = true }) }} {
		inBubble(t, time.Second, func(t *testing.T, f *firmware) {
			f.staysSound(t, 5)
			wait(f)
			for i := range 50 {
				if fault := f.beat(0); fault.Code != "" {
					t.Fatalf("%d beats with no time between them give %v", i+1, fault)
				}
			}
			if fault := f.beat(2 * BeatInterval); fault != want {
				t.Errorf("once the card has had its time, the fault is %v, want %v", fault, want)
			}
		})
	}
}

func TestACheckSeesANewFaultAndWaitsOnlyOnceForAHungRead(t *testing.T) {
	inBubble(t, time.Second, func(t *testing.T, f *firmware) {
		f.staysSound(t, 2)
		f.set(func() { f.lost = 1 })
		if err := f.Check(f.snapshot.Devices)(); err == nil || !strings.Contains(err.Error(), LostCommands) {
			t.Errorf("a card that has just lost a command: %v", err)
		}
		f.set(func() { f.lost = 0 })
		testkit.Must(t, f.Check(f.snapshot.Devices)())

		f.set(func() { f.stuck = true })
		start := time.Now()
		testkit.Must(t, f.Check(f.snapshot.Devices)(), f.Check(f.snapshot.Devices)())
		if waited := time.Since(start); waited != checkWait {
			t.Errorf("two checks waited for %s", waited)
		}
	})
}

func TestAReadThatHangsCostsOnlyItsOwnCard(t *testing.T) {
	inBubble(t, time.Second, func(t *testing.T, f *firmware) {
		f.stuck = true
		f.staysSound(t, 3)
		for range 10 {
			if fault := f.beat(BeatInterval); fault != stalled || len(f.Faults()) != 1 {
				t.Fatalf("the faults are %v", f.Faults())
			}
		}
	})
}

// A read is not over until the news of its verdict has been taken, which can be slow.
func TestAReadThatHangsAfterASlowOneIsFound(t *testing.T) {
	inBubble(t, time.Second, func(t *testing.T, f *firmware) {
		f.staysSound(t, 5)
		d, taken := &f.snapshot.Devices[0], make(chan struct{})
		f.reads.Start(d.Name, func() struct{} {
			f.reader(f.card(d.Name), d, false)()
			return <-taken
		})
		f.staysSound(t, 2)
		f.set(func() { f.stuck = true })
		close(taken)
		f.staysSound(t, 2)
		if fault := f.beat(2 * BeatInterval); fault != stalled {
			t.Errorf("got %v", fault)
		}
	})
}

func TestACommandThatTheKernelGaveUpOnHasHadItsTime(t *testing.T) {
	var p pulse
	for range 5 {
		p.observe(100)
	}
	if p.asked(false); !p.stopped() {
		t.Errorf("no verdict on %+v", p)
	}
}

func TestOneLookFindsADeadCard(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*firmware)
		want   Fault
	}{
		"sound":          {func(*firmware) {}, Fault{}},
		"silent":         {func(f *firmware) { f.silent = time.Now() }, Fault{}},
		"slow":           {func(f *firmware) { f.deaf = true }, Fault{}},
		"hung":           {(*firmware).hang, hung},
		"a lost command": {func(f *firmware) { f.lost = 1 }, lostCommand},
	} {
		inBubble(t, time.Second, func(t *testing.T, f *firmware) {
			c.change(f)
			s, got := SkipDead(f.host, f.snapshot), Fault{}
			for _, skipped := range s.Skipped {
				got = Fault{string(skipped.Code), skipped.Reason}
			}
			if got != c.want || len(s.Devices)+len(s.Skipped) != 4 {
				t.Errorf("%s: %d cards are usable, and %+v skipped", name, len(s.Devices), s.Skipped)
			}
		})
	}
}
