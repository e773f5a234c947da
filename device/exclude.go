package device

import (
	"slices"
	"sync"
)

// Rule says why a card is left to the host, or returns "" for one that is served.
//
// It is also asked about cards that are broken or down, of which less is known. If what is missing could change the
// answer, it returns sure as false. The card then keeps its last sure answer, and is served if it has had none, so
// that a fault never hides a card.
type Rule func(Device) (reason string, sure bool)

type exclusion struct {
	rule Rule
	// reasons holds each card's last sure answer, by name.
	reasons sync.Map
}

// Exclude makes snapshots hold the cards that rule names as skipped, with the code [Excluded], whatever their state.
// Neuron devices are never excluded. A later call replaces the rule, and a running Watch then scans at once.
func (h *Host) Exclude(rule Rule) {
	h.exclusion.Store(&exclusion{rule: rule})
	if h.answers.Load() != nil { // the host has been scanned before
		h.askForScan()
	}
}

func (e *exclusion) reason(d Device) string {
	if reason, sure := e.rule(d); sure {
		e.reasons.Store(d.Name, reason)
		return reason
	}
	last, _ := e.reasons.Load(d.Name)
	reason, _ := last.(string)
	return reason
}

func (h *Host) exclude(s *Snapshot) {
	e := h.exclusion.Load()
	if e == nil {
		return
	}
	for i, skipped := range s.Skipped {
		if !skipped.Faulty() && skipped.Code != NoVerbsModule {
			continue
		}
		if reason := e.reason(skipped.Device()); reason != "" {
			s.Skipped[i].Code, s.Skipped[i].Reason = Excluded, reason
		}
	}
	s.Devices = slices.DeleteFunc(s.Devices, func(d Device) bool {
		reason := e.reason(d)
		if reason != "" {
			s.Skipped, s.Excluded = append(s.Skipped, d.Skip(Excluded, reason)), append(s.Excluded, d)
		}
		return reason != ""
	})
	slices.SortStableFunc(s.Skipped, bySkippedAddress)
}
