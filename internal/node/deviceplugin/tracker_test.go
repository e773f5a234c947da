package deviceplugin

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fabricwire/fabricwire/internal/grant"
)

func TestALimitIsFreedOnlyWhenNothingShowsIt(t *testing.T) {
	type look struct {
		second int
		// shows has a letter for each source that has the card: Listed, Checkpoint, Running. "?" is an unreadable checkpoint.
		shows string
		held  bool
	}
	for name, looks := range map[string][]look{
		"a pod that ends":                        {{20, "LC", true}, {22, "C", true}, {24, "", false}},
		"an allocation that is not yet recorded": {{1, "", true}, {9, "", true}, {11, "", false}},
		"an init container, or a restart":        {{20, "C", true}, {900, "C", true}},
		"a force-deleted pod":                    {{20, "R", true}, {900, "R", true}, {902, "", false}},
		"an unreadable checkpoint":               {{20, "?", true}, {900, "?", true}},
		"a pod that turns up later":              {{20, "", false}, {22, "C", true}},
	} {
		limits := grant.Limits{"card::2": {Booked: time.Unix(0, 0)}}
		for _, l := range looks {
			s := sighting{at: time.Unix(int64(l.second), 0)}
			if l.shows != "?" {
				s.recorded = map[string]string{}
			}
			if strings.Contains(l.shows, "L") {
				s.listed = grant.Limits{"card::2": {Namespace: "ml", Pod: "job"}}
			}
			if strings.Contains(l.shows, "C") {
				s.recorded = map[string]string{"card::2": efa}
			}
			if strings.Contains(l.shows, "R") {
				s.running = map[string]bool{"card": true}
			}
			limits = reconcile(limits, s)
			if ids := slices.Collect(maps.Keys(limits)); slices.Equal(ids, []string{"card::2"}) != l.held || len(ids) > 1 {
				t.Errorf("%s: at %d s the ledger has %v", name, l.second, ids)
			}
		}
	}
}
