package verify

import (
	"testing"
	"time"

	"github.com/fabricwire/fabricwire/internal/verify/tool"
	"github.com/fabricwire/fabricwire/internal/verify/wire"
)

func TestAFailureCountsUnlessAnEndWasHeldUp(t *testing.T) {
	silent := wire.Done{Failure: "no answer within 20s", Took: 20 * time.Second}
	for name, c := range map[string]struct {
		a, b wire.Done
		want bool
	}{
		"both have waited":               {silent, silent, false},
		"one began a little later":       {silent, wire.Done{Failure: "stopped", Took: 17 * time.Second}, false},
		"one got all its data":           {silent, wire.Done{Took: time.Second}, false},
		"one has failed at once":         {wire.Done{Failure: "exit status 1", Took: time.Millisecond}, wire.Done{Failure: "stopped", Took: time.Second}, false},
		"one was paused from the start":  {silent, wire.Done{Failure: "stopped", Took: time.Millisecond}, true},
		"one was starved":                {silent, wire.Done{Failure: "stopped", Took: 20 * time.Second, Starved: true}, true},
		"no starvation changes the data": {wire.Done{Failure: tool.ErrCorrupt.Error()}, wire.Done{Failure: "stopped", Starved: true}, false},
	} {
		if heldUp(&c.a, &c.b) != c.want || heldUp(&c.b, &c.a) != c.want {
			t.Errorf("%s: want %t", name, c.want)
		}
	}
}
