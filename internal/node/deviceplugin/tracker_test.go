package deviceplugin

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
)

func TestALimitIsFreedOnlyWhenNothingShowsIt(t *testing.T) {
	type look struct {
		second int
		// shows has a letter for each source that has the card: Listed, Checkpoint, Running. "?" is a kubelet that is away.
		shows string
		held  bool
	}
	for name, c := range map[string]struct {
		registered bool
		looks      []look
	}{
		"a pod that ends":                        {true, []look{{20, "LC", true}, {22, "C", true}, {24, "", false}}},
		"an allocation that is not yet recorded": {true, []look{{1, "", true}, {9, "", true}, {11, "", false}}},
		"an init container":                      {true, []look{{20, "C", true}, {900, "C", true}}},
		"a force-deleted pod":                    {true, []look{{20, "R", true}, {900, "R", true}, {902, "", false}}},
		"a kubelet that is away":                 {true, []look{{20, "?", true}, {900, "?", true}}},
		"a pod that turns up later":              {true, []look{{20, "", false}, {22, "C", true}}},
		"a restart without the checkpoint":       {false, []look{{20, "", true}, {22, "?", true}, {40, "", true}, {42, "L", true}}},
		"an end without the checkpoint":          {false, []look{{20, "", true}, {28, "", true}, {30, "", false}}},
	} {
		limits, missing := grant.Limits{"card::2": {Booked: time.Unix(0, 0)}}, map[string]time.Time{}
		for _, l := range c.looks {
			s := sighting{at: time.Unix(int64(l.second), 0), whole: l.shows != "?", exact: map[api.Class]bool{api.EFA: c.registered}}
			if strings.Contains(l.shows, "L") {
				s.listed = grant.Limits{"card::2": {Namespace: "ml", Pod: "job"}}
			}
			if strings.Contains(l.shows, "C") {
				s.recorded = map[string]bool{"card::2": true}
			}
			if strings.Contains(l.shows, "R") {
				s.running = map[string]bool{"card": true}
			}
			limits, missing = reconcile(limits, s, missing)
			if ids := slices.Collect(maps.Keys(limits)); slices.Equal(ids, []string{"card::2"}) != l.held || len(ids) > 1 {
				t.Errorf("%s: at %d s the ledger has %v", name, l.second, ids)
			}
		}
	}
}
