// Package health decides, from successive snapshots, which devices may be
// offered to new claims.
package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api/selection"
	"github.com/fabricwire/fabricwire/internal/output/natural"
)

// The faults that are not one of discovery's reasons to skip a device.
const (
	PortDown     = "port-down"
	Lost         = "device-lost"
	Unresponsive = "device-unresponsive"
	Flapping     = "device-flapping"
	// LinkDegraded is a card that works, but slowly. It is a State's Code only under [Tracker.WithholdDegraded].
	LinkDegraded = "link-degraded"
)

const (
	// A device that fails flapCount times within flapWindow must then stay sound for flapHold.
	flapCount  = 3
	flapWindow = 10 * time.Minute
	flapHold   = time.Minute
)

// State is a device that the node has, or ought to have.
type State struct {
	// Device is as it was last seen whole, or else as much as is known.
	device.Device
	// Code is empty for a healthy device.
	Code, Reason string
	// Degraded says why a card that works is slow, whether or not it is withheld for that.
	Degraded string
	// Recovered is when it last became healthy again, if ever.
	Recovered time.Time
}

// Healthy reports whether the device may be offered.
func (s State) Healthy() bool { return s.Code == "" }

type record struct {
	State
	// faulty is the undamped verdict.
	faulty bool
	// beenUp is true once this process or an earlier one has seen the card up.
	beenUp    bool
	failures  []time.Time
	heldUntil time.Time
}

// Tracker remembers devices across snapshots. The zero value is ready; it is not
// safe for concurrent use.
type Tracker struct {
	// Earlier are the cards that the node had before the first snapshot.
	Earlier []device.Device
	// Faults are a [Probe]'s, by name.
	Faults map[string]Fault
	// Forgotten are the cards that do not count as lost when they are gone.
	Forgotten []string
	// Pools say which cards are compared for their rates.
	Pools selection.Pools
	// WithholdDegraded makes a degraded card unhealthy.
	WithholdDegraded bool

	records map[string]*record
}

// stays is false for a software device or sub-function, which goes only when somebody deletes it.
func stays(d device.Device) bool {
	return d.Address != "" || d.Type == device.Neuron || strings.HasPrefix(d.Name, "pci-")
}

// Observe returns every device's state, by PCI address. While the host is
// settling, nothing is added and nothing recovers; before it has first settled,
// ok is false.
func (t *Tracker) Observe(host device.Snapshot, now time.Time) (states []State, ok bool) {
	if t.records == nil {
		if host.Settling {
			return nil, false
		}
		t.records = map[string]*record{}
		for _, d := range t.Earlier {
			// The names of a function's verbs devices depend on how many of them the process has seen.
			renamed := func(now device.Device) bool { return d.Address != "" && now.Address == d.Address && now.Name != d.Name }
			if !slices.ContainsFunc(host.Devices, renamed) {
				t.records[d.Name] = &record{State: State{Device: d}, beenUp: d.Up()}
			}
		}
	}
	seen := t.judge(host)
	for name, r := range t.records {
		if _, present := seen[name]; present {
			continue
		}
		// One that the host still has is skipped on purpose, or is a spare.
		if !stays(r.Device) || Has(host, name) || host.Removed(r.Device) || slices.Contains(t.Forgotten, name) {
			delete(t.records, name)
			continue
		}
		seen[name] = State{Device: r.Device, Code: Lost, Reason: "it has vanished from the PCI bus"}
	}
	for name, state := range seen {
		r := t.records[name]
		if host.Settling && (r == nil || r.faulty && state.Healthy()) {
			continue
		}
		if r == nil {
			r = &record{}
			t.records[name] = r
		}
		r.update(state, now)
	}
	for _, r := range t.records {
		states = append(states, r.State)
	}
	slices.SortFunc(states, byPlace)
	return states, true
}

// byPlace puts devices with no PCI address last.
func byPlace(a, b State) int {
	const last = "~"
	return cmp.Or(cmp.Compare(cmp.Or(a.Address, last), cmp.Or(b.Address, last)), natural.Compare(a.Name, b.Name))
}

// judge gives the undamped state of everything in the snapshot.
func (t *Tracker) judge(host device.Snapshot) map[string]State {
	seen, slow := map[string]State{}, slowCards(host.Devices, t.Pools)
	for _, d := range host.Devices {
		if r := t.records[d.Name]; !d.Spare || r != nil && r.beenUp {
			seen[d.Name] = t.judgeCard(d, slow[d.Name])
		}
	}
	for _, s := range host.Skipped {
		if !s.Faulty() {
			continue
		}
		known := s.Device()
		if r := t.records[s.Name]; r != nil && r.Nodes != nil {
			known = r.Device
		} else if known.Type == "" {
			known.Type = device.Other
		}
		seen[s.Name] = State{Device: known, Code: string(s.Code), Reason: s.Reason}
	}
	return seen
}

// judgeCard takes the reason for which the snapshot shows the card to be slow, if any.
func (t *Tracker) judgeCard(d device.Device, slow string) State {
	state, fault := State{Device: d}, t.Faults[d.Name]
	switch {
	case !d.Up():
		state.Code, state.Reason = PortDown, fmt.Sprintf("no port is active (port %d is %s)", d.Ports[0].Number, d.Ports[0].State)
	case fault.dead():
		state.Code, state.Reason = fault.Code, fault.Reason
	default:
		state.Degraded = cmp.Or(slow, fault.Reason)
		if state.Degraded != "" && t.WithholdDegraded {
			state.Code, state.Reason = LinkDegraded, state.Degraded
		}
	}
	return state
}

func (r *record) update(state State, now time.Time) {
	r.beenUp = r.beenUp || state.Up()
	r.failures = slices.DeleteFunc(r.failures, func(at time.Time) bool { return now.Sub(at) > flapWindow })
	switch faulty := !state.Healthy(); {
	case faulty && !r.faulty:
		r.failures = append(r.failures, now)
	case !faulty && r.faulty && len(r.failures) >= flapCount:
		r.heldUntil = now.Add(flapHold)
	}
	r.faulty = !state.Healthy()
	if state.Healthy() && now.Before(r.heldUntil) {
		state.Code, state.Reason = Flapping, fmt.Sprintf("it keeps failing, and is held back until it has been sound for %s", flapHold)
	}
	if state.Recovered = r.Recovered; state.Healthy() && !r.Healthy() {
		state.Recovered = now
	}
	r.State = state
}
