package node

import (
	"context"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/node/delivery"
	"github.com/fabricwire/fabricwire/internal/node/events"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/node/report"
	"github.com/fabricwire/fabricwire/internal/node/rival"
	"github.com/fabricwire/fabricwire/nri"
)

// Allocator is a kubelet API: DRA, or the device plugin. Both always run. One that
// the [State] gives nothing to offer still serves its old holders.
type Allocator interface {
	// Run serves the kubelet until ctx ends and the calls in flight are answered. An error stops the node plugin.
	Run(context.Context) error
	// Ready returns why pods cannot yet get devices through this API, or nil. Having none to offer is no reason.
	Ready() error
	// Live calls the allocator through its sockets, as the kubelet does.
	Live(context.Context) error

	// Allotment returns what a container holds through this API. An error refuses a new container.
	Allotment(context.Context, nri.Container) (Allotment, error)
	// Holders returns the pods that hold devices through this API.
	Holders(context.Context) ([]Holder, error)

	// SyncFiles makes the allocator's CDI specs, and what they mount, right for the current State.
	SyncFiles(context.Context) error
	// WantsSpec reports whether a file of that name in the CDI directory may be one that SyncFiles would restore.
	WantsSpec(ctx context.Context, file string) bool
}

// NewAllocator makes an allocator, which takes over the holders of the last process.
// The State has the first scan by then, and the runtime is not connected yet.
type NewAllocator func(context.Context, *Env) (Allocator, error)

// Allotment is what one container holds through one API.
type Allotment struct {
	Holdings []grant.Holding
	// ViaNRI is true if the kubelet was given no CDI names for the devices.
	ViaNRI bool
	// Unproven is true if only a mount says that the container holds them.
	Unproven bool
}

// Holder is a pod with its devices. The pod's name or UID is empty if it is not known.
type Holder struct {
	Namespace string
	Pod       grant.Pod
	// Claim is empty for a resource limit.
	Claim    string
	Holdings []grant.Holding
}

// Env is what the node gives its allocators. Nothing in it changes the State but by way of the ledger.
type Env struct {
	Config
	// State returns the current State.
	State  func() *State
	Ledger *grant.Store
	// Files are the node's files.
	Files    *nodefs.FS
	Runtime  *Runtime
	Memlock  *delivery.Memlock
	Rivals   *rival.Watcher
	Probe    *health.Probe
	Events   *events.Recorder
	Reporter *report.Reporter
}
