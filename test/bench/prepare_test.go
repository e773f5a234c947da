package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	resourcev1 "k8s.io/api/resource/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

const (
	// callsPerClaim is few enough to be over before fabricwire writes the claim's status, after which
	// the claim would be larger than any that a kubelet prepares for the first time.
	callsPerClaim = 10
	// peerPause keeps within client-go's default of 5 requests a second, so that a peer's figure is not just its limiter.
	peerPause = 250 * time.Millisecond
)

// prepare times single calls. fabricwire and the floor take turns call by call, so that both meet the same machine.
func (b *bench) prepare(t *testing.T, count int) {
	callers := b.callers(t, b.start(t, nil, b.drivers()...))
	pair, warmUp, calls := callers[:2], size(callsPerClaim, 0), size(400, callsPerClaim)
	once := func(c caller, claim *resourcev1.ResourceClaim) float64 {
		took := get(c.prepare(t.Context(), claim))(t)
		testkit.Must(t, c.unprepare(t.Context(), claim))
		return took
	}
	medians, tails := figures{}, figures{}
	for range rounds(5) {
		claims, took := map[*driver][]*resourcev1.ResourceClaim{}, figures{}
		for _, c := range pair {
			claims[c.driver] = c.allocate(t, (warmUp+calls)/callsPerClaim, count, false)
		}
		for _, c := range callers[2:] {
			for _, claim := range c.allocate(t, size(4, 1), count, false) {
				settle(peerPause)
				took.add(c.driver, once(c, claim))
			}
			medians.add(c.driver, took[c.driver].quantile(0.5))
		}
		settle(200 * time.Millisecond)
		for call := range warmUp + calls {
			for _, c := range rotated(pair, call) {
				if ms := once(c, claims[c.driver][call/callsPerClaim]); call >= warmUp {
					took.add(c.driver, ms)
				}
			}
		}
		for _, c := range pair {
			medians.add(c.driver, took[c.driver].quantile(0.5))
			tails.add(c.driver, took[c.driver].quantile(0.99))
		}
	}
	name := fmt.Sprintf("Prepare, %d-device claim, ", count)
	note := fmt.Sprintf("%d calls a round, each unprepared at once, so before fabricwire writes the claim's status.", calls)
	if b.peer != nil {
		note += " A peer may limit its request rate, so it gets a few spaced calls: too few for a p99."
	}
	target := map[int]float64{1: 1.25, 32: 1.4}[count]
	b.report(row{name: name + "median", unit: "ms", note: note}, medians, target, 0)
	b.report(row{name: name + "p99", unit: "ms", note: note}, tails, target, 0)
}

// burst prepares as many claims at once as a node has pods.
func (b *bench) burst(t *testing.T) {
	const shares = "--shares=4"
	n := size(110, 3)
	once := func(c caller) (mean, all float64) {
		claims, took := c.allocate(t, n, 1, true), make(series, n)
		settle(300 * time.Millisecond)
		start := time.Now()
		together(t, n, func(i int) (err error) {
			took[i], err = c.prepare(t.Context(), claims[i])
			return err
		})
		all = milliseconds(time.Since(start))
		together(t, n, func(i int) error { return c.unprepare(t.Context(), claims[i]) })
		return took.mean(), all
	}

	// From verbosity 3, client-go logs each wait for its limiter of 50 ms or more. Logging that much would spoil the times.
	waits := figures{}
	verbose := map[*driver]launch{b.own: {flags: []string{shares, "--v=3"}}, b.floor: {flags: []string{"--v=3"}}}
	for _, c := range b.callers(t, b.start(t, verbose, b.own, b.floor)) {
		once(c)
		c.stop()
		waits.add(c.driver, float64(strings.Count(c.log(t), "client-side throttling")))
	}

	means, totals := figures{}, figures{}
	callers := b.callers(t, b.start(t, map[*driver]launch{b.own: {flags: []string{shares}}}, b.own, b.floor))
	for round := range rounds(31) {
		for _, c := range rotated(callers, round) {
			mean, all := once(c)
			means.add(c.driver, mean)
			totals.add(c.driver, all)
		}
	}
	name := fmt.Sprintf("%d claims at once, ", n)
	const note = "The claims share devices, with `" + shares + "`, which a peer need not support."
	b.report(row{name: name + "mean prepare", unit: "ms", note: note}, means, 1.25, 0)
	b.report(row{name: name + "until the last", unit: "ms", note: note}, totals, 1.25, 0)
	b.report(row{name: name + "throttled requests", most: new(0.0), note: note}, waits, 0, 0)
}
