// Package health decides, from successive snapshots, which devices may be
// offered to new claims.
package health

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/output/natural"
)

// The faults that are not one of discovery's reasons to skip a device.
const (
	PortDown     = "port-down"
	Lost         = "device-lost"
	Unresponsive = "device-unresponsive"
	Flapping     = "device-flapping"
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
	// Recovered is when it last became healthy again, if ever.
	Recovered time.Time
}

// Healthy reports whether the device may be offered.
func (s State) Healthy() bool { return s.Code == "" }

type record struct {
	State
	// faulty is the undamped verdict.
	faulty    bool
	failures  []time.Time
	heldUntil time.Time
}

// Tracker remembers devices across snapshots. The zero value is ready; it is not
// safe for concurrent use.
type Tracker struct {
	records map[string]*record
	// probed is kept apart, since a probe's result can come before the first record.
	probed map[string]Fault
}

// Probed notes what a [Probe] has found. A device that it does not name keeps its last result.
func (t *Tracker) Probed(results map[string]Fault) {
	if t.probed == nil {
		t.probed = map[string]Fault{}
	}
	maps.Copy(t.probed, results)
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
	}
	seen := t.judge(host)
	for name, r := range t.records {
		if _, present := seen[name]; present {
			continue
		}
		deliberate := slices.ContainsFunc(host.Skipped, func(s device.Skipped) bool { return s.Name == name })
		if r.Address == "" && r.Type != device.Neuron || deliberate {
			// A software device or sub-function goes only when somebody deletes it.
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
	seen := map[string]State{}
	for _, d := range host.Devices {
		state := State{Device: d}
		if !d.Up() {
			state.Code, state.Reason = PortDown, fmt.Sprintf("no port is active (port %d is %s)", d.Ports[0].Number, d.Ports[0].State)
		} else {
			state.Code, state.Reason = t.probed[d.Name].Code, t.probed[d.Name].Reason
		}
		seen[d.Name] = state
	}
	for _, s := range host.Skipped {
		if !s.Faulty() {
			continue
		}
		known := device.Device{Name: s.Name, Type: s.Type, IBName: s.IBName, PCI: s.PCI, Groups: s.Groups}
		if r := t.records[s.Name]; r != nil && r.Nodes != nil {
			known = r.Device
		} else if known.Type == "" {
			known.Type = device.Other
		}
		seen[s.Name] = State{Device: known, Code: string(s.Code), Reason: s.Reason}
	}
	return seen
}

func (r *record) update(state State, now time.Time) {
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
