package wake

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestTicksOfLoopsThatStartApartCoincide(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const period = 3 * time.Second
		for late := range 30 {
			time.Sleep(time.Duration(late) * period / 30)
			start := time.Now()
			Tick(t.Context(), period)
			if slept := time.Since(start); time.Since(epoch)%period != 0 || slept < period/2 || slept >= period*3/2 {
				t.Errorf("it slept for %s, until %s after a tick", slept, time.Since(epoch)%period)
			}
		}
	})
}
