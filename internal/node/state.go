package node

import (
	"reflect"
	"slices"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node/delivery"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/node/pools"
	"github.com/fabricwire/fabricwire/internal/node/rival"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// State is the only answer to "what is on offer here?". It is never changed once published.
type State struct {
	// Host is what holders are served from. A dead card is among its skipped devices, like one that has gone.
	// An excluded card is among its devices as well, for the sake of the holders that it had before.
	Host device.Snapshot
	// scanned is the host as discovery saw it, which takes a dead card for sound. Scans counts those snapshots.
	scanned device.Snapshot
	Scans   int
	// Devices are those that the node has or ought to have. They mean nothing until Settled.
	Devices []Device
	Settled bool
	// Excluded are the usable cards that are left to the host.
	Excluded []Device
	// pools and terms are by card, and cover the Host's devices even before the State is Settled.
	pools map[string]pools.Pool
	terms map[string]grant.Terms
	// strayCordons name no card.
	strayCordons []string

	Conflicts rival.Conflicts
	Delivery  delivery.Status
	// Mode is empty until the Node's labels and cordons are known.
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

// Excludes reports whether a card is among the Excluded.
func (s *State) Excludes(card string) bool {
	return slices.ContainsFunc(s.Excluded, func(d Device) bool { return d.Name == card })
}

// PoolOf returns a card's pool, or the zero value if the node has no such card.
func (s *State) PoolOf(card string) api.Pool { return s.pools[card].Pool }

// LimitTerms returns what comes with a card that is held through a limit.
func (s *State) LimitTerms(card string) grant.Terms { return s.terms[card] }

// Device is a card, and why it is withheld, if it is.
type Device struct {
	// State is the card's own health.
	health.State
	Pool api.Pool
	// Cordon is the reason for which an administrator keeps the card from new holders. It is no fault.
	Cordon string
	// Conflict names another allocator that has the card, or may hand it out.
	Conflict string
	// Undeliverable says why no container could be given the card.
	Undeliverable finding.Finding
	// NoClaims says why the card is kept from claims for the sake of limits, and NoLimits why it takes no new limit.
	// Neither is a fault.
	NoClaims, NoLimits string
	// NoUnits says why the card's pool, which has AllCards, may lack some.
	NoUnits string
	// Claimed is set only for a card with NoClaims, and Holds only for one with NoLimits or in a pool with AllCards.
	// So most holders come and go without a new State.
	Claimed bool
	Holds   []grant.Hold
	// ClaimShares is the number of claims' requests that hold a share of the card.
	ClaimShares int
	// LimitViaDRA is true if a pod asked for the card with a limit, and has it through a claim.
	LimitViaDRA bool
}

// Class returns the class to which the card belongs.
func (d Device) Class() api.Class { return api.ClassOf(d.Type) }

// OutOfService says why a card that works takes no new holders, or is "". Those that it has keep it.
func (d Device) OutOfService() string {
	switch {
	case d.Cordon != "":
		return "it is cordoned: " + d.Cordon
	case d.Code == health.LinkDegraded:
		return d.Reason
	}
	return ""
}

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

// differsOnlyInShares reports whether nothing has happened but that claims for shares came and went.
func (s *State) differsOnlyInShares(other *State) bool {
	unshared := func(s State) State {
		s.Devices, s.replaced = slices.Clone(s.Devices), nil
		for i := range s.Devices {
			s.Devices[i].ClaimShares = 0
		}
		return s
	}
	return reflect.DeepEqual(unshared(*s), unshared(*other))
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
