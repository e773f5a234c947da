package node

import (
	"path/filepath"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node/pools"
)

// Config describes the node plugin. Paths are clean, and the same in its container as on the host.
type Config struct {
	Host   *device.Host
	Client kubernetes.Interface
	// Neuron is true if the Host includes Neuron devices.
	Neuron bool

	NodeName, DriverName string
	// PodUID tells this process from the other one during a rolling update.
	PodUID                              string
	KubeletDir, DevicePluginDir, CDIDir string
	// NRISocket is empty to run without NRI.
	NRISocket string
	// InjectNRI makes NRI alone deliver nodes and mounts, for a runtime whose CDI is off.
	InjectNRI bool
	// MemlockHook lets specs carry the hook that raises a holder's limit where NRI does not.
	MemlockHook bool
	// RuntimeConfig is containerd's main file, if it is in no usual place.
	RuntimeConfig string

	// Mode is the APIs that offer devices. With ModeByLabel, the Node's label overrides it.
	Mode        api.Mode
	ModeByLabel bool
	// ReturnDelay is [api.ReturnDelay], except in tests.
	ReturnDelay time.Duration
	// TakeoverDelay is how long another allocator must have been gone before its devices are offered.
	TakeoverDelay time.Duration

	// Plan says which cards are served, and in which pools.
	Plan pools.Plan
	// WithholdDegraded keeps a card whose link is degraded from new holders.
	WithholdDegraded bool

	// Policy settles the terms of claims.
	Policy grant.Policy
	// ClaimStatus has each prepared device written into its claim's status.
	ClaimStatus bool
	// DRANETAttributes gives EFAs the attributes of AWS's DRA driver too. That driver's name implies it.
	DRANETAttributes bool
}

// PluginDir holds the ledger and the DRA driver's socket.
func (c *Config) PluginDir() string { return filepath.Join(c.KubeletDir, "plugins", c.DriverName) }

// RegistryDir is where the kubelet looks for DRA drivers.
func (c *Config) RegistryDir() string { return filepath.Join(c.KubeletDir, "plugins_registry") }

// writtenDirs are the host's directories in which the plugin may write.
func (c *Config) writtenDirs() []string {
	dirs := []string{c.PluginDir(), c.RegistryDir(), c.CDIDir}
	if c.Mode.Limits() || c.ModeByLabel {
		dirs = append(dirs, c.DevicePluginDir)
	}
	return dirs
}
