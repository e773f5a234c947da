package device

import (
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestHungCardsDelayNoNewsOfTheOthers(t *testing.T) {
	m := machine(t, "p4d.24xlarge")
	synctest.Test(t, func(t *testing.T) {
		files, answer := m.FS(), make(chan struct{})
		defer close(answer)
		var hang atomic.Bool
		h := FromFS(interceptFS{files, func(name string) error {
			if hang.Load() && strings.HasSuffix(name, "/state") && !strings.Contains(name, m.NICs[3].IBName) {
				<-answer
			}
			return nil
		}})
		scan(t, h)
		hang.Store(true)
		files[m.NICs[3].SysPath()+"/ports/1/state"] = file("1: DOWN")
		start := time.Now()
		if s := scan(t, h); len(s.Devices) != 4 || !s.Devices[0].Up() || s.Devices[3].Up() || time.Since(start) > knownCardWait {
			t.Errorf("after %s: %+v", time.Since(start), s)
		}
		time.Sleep(readTimeout)
		start = time.Now()
		if s := scan(t, h); len(s.Devices) != 1 || len(s.Skipped) != 3 || time.Since(start) > 0 {
			t.Errorf("after %s: %+v", time.Since(start), s)
		}
	})
}

func TestTimeInWhichTheProcessStandsStillCountsAgainstNoCard(t *testing.T) {
	m := machine(t, "p4d.24xlarge")
	pause := sync.OnceValue(func() error {
		seconds := strconv.Itoa(int(readTimeout.Seconds()) + 1)
		// The read ends some time after the pause, so that it cannot overtake a time-out.
		return exec.CommandContext(t.Context(), "sh", "-c", `kill -STOP $PPID; sleep "$0"; kill -CONT $PPID; sleep 0.3`, seconds).Run()
	})
	h := FromFS(interceptFS{m.FS(), func(name string) error {
		if strings.HasSuffix(name, "/state") {
			return pause()
		}
		return nil
	}})
	if s := scan(t, h); len(s.Devices) != 4 {
		t.Errorf("skipped: %+v", s.Skipped)
	}
}
