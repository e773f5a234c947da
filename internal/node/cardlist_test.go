package node

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api/cardlist"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

// stalledCounters never answers for the card called hung, until it is closed.
type stalledCounters chan struct{}

func (h stalledCounters) Counters(d device.Device, _ func(string) bool) []device.Counter {
	if d.Name == "hung" {
		<-h
	}
	return nil
}

func TestCardPageAnswersForAUIDAndNamesNoPod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		state := &State{Settled: true, Host: device.Snapshot{Skipped: []device.Skipped{{Name: "vm", Code: device.PassedThrough}}}}
		for _, name := range []string{"own", "shared", "hung", "other", "unknown"} {
			state.Devices = append(state.Devices, Device{State: health.State{Device: device.Device{Name: name, SysPath: "/sys"}}})
		}
		holders := []Holder{
			{Namespace: "secret", Claim: "secret", Pod: grant.Pod{Name: "secret-1", UID: "uid-1"}, Holdings: []grant.Holding{{Device: "own"}, {Device: "shared"}, {Device: "hung"}}},
			{Namespace: "secret", Pod: grant.Pod{Name: "secret-2", UID: "uid-2"}, Holdings: []grant.Holding{{Device: "shared"}, {Device: "other"}}},
			{Pod: grant.Pod{UID: "uid-3"}, Holdings: []grant.Holding{{Device: "own", Admin: true}}},
			{Holdings: []grant.Holding{{Device: "unknown"}}},
		}
		counters := make(stalledCounters)
		defer close(counters)
		page := &cardPage{state: func() *State { return state }, holders: func(context.Context) []Holder { return holders }, counters: counters}
		for query, want := range map[string]string{
			"":              "own false false, shared false false, hung false false, other false false, unknown false false, vm false false",
			"?pod=uid-1":    "own false true, shared true true, hung false false",
			"?pod=secret-1": "",
			"?pod=":         "",
		} {
			answer := httptest.NewRecorder()
			page.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, cardlist.Path+query, nil))
			var list cardlist.List
			testkit.Must(t, json.Unmarshal(answer.Body.Bytes(), &list))
			var got []string
			for _, card := range list.Cards {
				got = append(got, fmt.Sprint(card.Name, " ", card.Shared, card.Traffic != nil))
			}
			if body := answer.Body.String(); strings.Join(got, ", ") != want || strings.Contains(body, "secret") || strings.Contains(body, "uid-") {
				t.Errorf("%q: got %s", query, body)
			}
		}
	})
}
