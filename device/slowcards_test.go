package device

import (
	"strings"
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
