package node

import (
	"slices"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/node/delivery"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/node/rival"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// State is the only answer to "what is on offer here?". It is never changed once published.
type State struct {
	// Host is what holders are served from. A dead card is among its skipped devices, like one that has gone.
	Host device.Snapshot
	// scanned is the host as discovery saw it, which takes a dead card for sound. Scans counts those snapshots.
	scanned device.Snapshot
	Scans   int
	// Devices are those that the node has or ought to have. They mean nothing until Settled.
	Devices []Device
	Settled bool

	Conflicts rival.Conflicts
	Delivery  delivery.Status
	// Mode is empty until the Node's label has been read, where that counts.
	Mode api.Mode
	// Predecessor is what the process that this one replaces serves, for as long as that runs.
	Predecessor api.Mode
	// KubeletSparesDRALimits is true once the kubelet is known to be of 1.36 or later. After a restart
	// an older one fails a pod that got its limit through DRA, if that resource has ever been registered.
	KubeletSparesDRALimits bool

	replaced chan struct{}
}

// Replaced returns a channel that is closed when there is a newer State.
func (s *State) Replaced() <-chan struct{} { return s.replaced }

// Device is a card, and why it is withheld, if it is.
type Device struct {
	// State is the card's own health.
	health.State
	// Conflict names another allocator that has the card, or may hand it out.
	Conflict string
	// Undeliverable says why no container could be given the card.
	Undeliverable finding.Finding
	// NoClaims and NoLimits say why the card is kept from one API: for the sake of the other, or by a DeviceTaintRule.
	// Neither is a fault.
	NoClaims, NoLimits string
	// Claimed and LimitIDs are set only for a card that is kept from the API through which it is held.
	Claimed  bool
	LimitIDs []string
	// Shared is true if claims hold shares of the card, though it has only one by now.
	Shared bool
	// LimitViaDRA is true if a pod asked for the card with a limit, and has it through a claim.
	LimitViaDRA bool
}

// Class returns the class to which the card belongs.
func (d Device) Class() api.Class { return api.ClassOf(d.Type) }

// Condition is the card's health as the cluster is told it, in which a conflict or the runtime's fault counts as its own.
func (d Device) Condition() health.State {
	condition := d.State
	if d.Conflict != "" && d.Healthy() {
		condition.Code, condition.Reason = rival.Code, d.Conflict
	}
	if condition.Healthy() {
		condition.Code, condition.Reason = d.Undeliverable.Code, d.Undeliverable.Message
	}
	return condition
}

// Health returns each device's own health.
func (s *State) Health() []health.State {
	states := make([]health.State, len(s.Devices))
	for i, d := range s.Devices {
		states[i] = d.State
	}
	return states
}

// withFailedCards returns the host as if no card had gone or died.
func (s *State) withFailedCards() device.Snapshot {
	host := s.Host
	for _, d := range s.Devices {
		if _, usable := s.Host.Find(d.Name); !usable {
			host.Devices = append(slices.Clip(host.Devices), d.Device)
		}
	}
	return host
}

// MayServe reports whether this process may open its sockets for [api.DRA] or
// [api.DevicePlugin]. A predecessor that serves only the other API would take them
// for a second allocator's, or hand out cards without the ledger, so it goes first.
func (s *State) MayServe(one api.Mode) bool {
	return s.Predecessor == "" || s.Predecessor == api.Both || s.Predecessor == one
}
