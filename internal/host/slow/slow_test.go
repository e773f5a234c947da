package slow

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestReadsThatHangTogetherAreOverdueTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answer := make(chan string)
		var reads Reads[string]
		read := func() string { return <-answer }
		start := time.Now()
		first, second := reads.Start("first", read), reads.Start("second", read)
		for _, read := range []*Read[string]{first, second, reads.Start("first", nil)} {
			if _, ok := read.Await(5 * time.Second); ok || time.Since(start) != 5*time.Second {
				t.Errorf("got %t after %s", ok, time.Since(start))
			}
		}
		for range 2 {
			answer <- "late"
		}
		synctest.Wait()
		if value, ok := first.Await(5 * time.Second); value != "late" || !ok {
			t.Errorf("a late answer gives %q, %t", value, ok)
		}
	})
}

func TestAGapBetweenLooksCountsOnlyInPart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c clock
		for gap, want := range map[time.Duration]time.Duration{0: 0, lookInterval: lookInterval, time.Hour: longestGap} {
			before := c.look()
			time.Sleep(gap)
			if got := c.look() - before; got != want {
				t.Errorf("a gap of %s counts as %s, want %s", gap, got, want)
			}
		}
	})
}
