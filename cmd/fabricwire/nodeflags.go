package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/selection"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/node/pools"
	"github.com/fabricwire/fabricwire/internal/node/rival"
)

// apiFlags say how a node offers its devices. Doctor has them too.
type apiFlags struct {
	api       *choice
	pluginDir string
	resources api.Resources
	file      string
}

func (a *apiFlags) register(flags *pflag.FlagSet) {
	a.api, a.resources = oneOf(string(api.Both), string(api.DRA), string(api.DevicePlugin)), api.Defaults()
	flags.Var(a.api, "api", "the kubelet APIs through which the node offers its devices: DRA for claims, the device plugin's for limits")
	flags.StringVar(&a.pluginDir, "device-plugin-dir", rival.DevicePluginDir, "`directory` of the kubelet's device plugin socket, which ignores its root directory")
	flags.Var(&a.resources, "resources", "the extended resource of each default pool: efa, rdma or neuron; the device plugin offers only these")
	a.registerFile(flags)
}

func (a *apiFlags) registerFile(flags *pflag.FlagSet) {
	flags.StringVar(&a.file, "config", "", "YAML `file` with the chart's values devices and pools, which choose cards by node label and put them into pools")
}

// plan adds the configuration file to the default pools. It also returns the file, which has yet to settle its pools' terms.
func (a *apiFlags) plan(defaults pools.Plan, cards selection.Filter) (pools.Plan, pools.File, error) {
	defaults.Cards = cards
	file, err := pools.Read(a.file)
	if err == nil {
		defaults, err = file.Extend(defaults)
	}
	if err != nil {
		err = fmt.Errorf("--config %s: %w", a.file, err)
	}
	return defaults, file, err
}

// nodeFlags become the node plugin's configuration.
type nodeFlags struct {
	config           node.Config
	hardware         hostFlags
	kube             kubeFlags
	offer            apiFlags
	inject           *choice
	shares           int
	classConfigs     []string
	profiles, listen string
	tokenFile        string
}

func (f *nodeFlags) register(flags *pflag.FlagSet) {
	c := &f.config
	f.inject, c.Policy.Memlock = oneOf("cdi", "nri"), grant.Unlimited
	f.hardware.register(flags)
	f.hardware.registerNeuron(flags)
	f.hardware.registerFilter(flags)
	f.kube.register(flags)
	f.offer.register(flags)
	flags.BoolVar(&c.ModeByLabel, "api-by-node-label", false, "let the Node's label "+api.ModeLabel+" override --api")
	flags.StringArrayVar(&f.classConfigs, "resource-config", nil, "the device plugin's DeviceConfig for a default pool, as `class=JSON`; may be repeated")
	flags.BoolVar(&c.DRANETAttributes, "dranet-attributes", false, "also give EFAs the dra.net/* attributes of AWS's DRA driver, as --driver-name=dra.net does")
	flags.DurationVar(&c.TakeoverDelay, "takeover-delay", 30*time.Second, "how long another allocator must have been gone before its devices are offered")
	flags.StringVar(&c.NodeName, "node-name", "", "`name` of this Node (required)")
	flags.StringVar(&c.PodUID, "pod-uid", "", "`uid` of this pod, so that two can run during an update")
	flags.StringVar(&c.KubeletDir, "kubelet-dir", "/var/lib/kubelet", "the kubelet's root `directory`")
	flags.StringVar(&c.CDIDir, "cdi-dir", "/var/run/cdi", "`directory` from which the runtime reads CDI specs")
	flags.StringVar(&c.NRISocket, "nri-socket", "/var/run/nri/nri.sock", "the runtime's NRI `socket`, or empty to run without NRI")
	flags.Var(f.inject, "inject", "what delivers nodes and mounts; nri is for runtimes whose CDI is off")
	flags.Var(&c.Policy.Memlock, "memlock", "holders' RLIMIT_MEMLOCK if their class sets none: unlimited, inherit, or a size such as 64Gi")
	flags.BoolVar(&c.MemlockHook, "memlock-hook", true, "put a hook into specs that raises a holder's limit where NRI does not; the runtime runs it from the kubelet's directory")
	flags.StringVar(&c.RuntimeConfig, "runtime-config", "", "the `path` of containerd's configuration on the node, if it is in no usual place")
	flags.IntVar(&f.shares, "shares", 1, "`number` of claims or containers that may hold one card of a default pool at once, with no isolation; Neuron devices are never shared")
	flags.BoolVar(&c.WithholdDegraded, "withhold-degraded", false, "keep a card whose link is degraded from new holders, rather than only report it")
	flags.BoolVar(&c.ClaimStatus, "claim-status", true, "write each prepared device into its claim's status")
	flags.StringVar(&f.profiles, "mount-profiles", "", "`file` that defines the mount profiles")
	flags.StringVar(&f.listen, "listen", "", "`address` for /healthz, /readyz and /metrics, such as :9464")
	flags.StringVar(&f.tokenFile, "metrics-token-file", "", "`file` with the bearer token of the scrapes to which /metrics names pods and claims")
}

// settle checks the flags, and opens what they name.
func (f *nodeFlags) settle() (c node.Config, err error) {
	c = f.config
	c.DriverName, c.InjectNRI, c.CDIDir = f.kube.driverName, f.inject.value == "nri", filepath.Clean(c.CDIDir)
	c.Mode, c.ReturnDelay = api.Mode(f.offer.api.value), api.ReturnDelay
	c.DevicePluginDir = f.offer.pluginDir
	if c.Neuron = f.hardware.neuron; !c.Neuron {
		// Registering the name with no devices would displace AWS's Neuron plugin.
		delete(f.offer.resources, api.Neuron)
	}
	switch problems := validation.IsDNS1123Subdomain(c.DriverName); {
	case c.NodeName == "":
		return c, usagef("--node-name is required")
	case len(problems) > 0:
		return c, usagef("--driver-name: %s", strings.Join(problems, "; "))
	case len(c.DriverName) > resourceapi.DriverNameMaxLength || c.DriverName[0] < 'a':
		return c, usagef("--driver-name must start with a letter, as CDI demands, and have at most %d characters", resourceapi.DriverNameMaxLength)
	case f.shares < 1 || f.shares > api.MaxShares:
		return c, usagef("--shares must be from 1 to %d", api.MaxShares)
	case c.InjectNRI && c.NRISocket == "":
		return c, usagef("--inject=nri needs --nri-socket")
	}
	if f.profiles != "" {
		if c.Policy.Profiles, err = grant.ReadProfiles(f.profiles); err != nil {
			return c, err
		}
	}
	if c.Plan, err = f.plan(c); err != nil {
		return c, err
	}
	if c.Host, err = f.hardware.open(); err != nil {
		return c, err
	}
	c.Client, err = f.kube.client()
	return c, err
}

func (f *nodeFlags) plan(c node.Config) (pools.Plan, error) {
	terms, err := f.limitTerms(c.Policy)
	if err != nil {
		return pools.Plan{}, err
	}
	plan, file, err := f.offer.plan(pools.Defaults(f.offer.resources, f.shares, terms), f.hardware.filter)
	if err != nil {
		return plan, err
	}
	if i := slices.IndexFunc(plan.Pools, func(p pools.Pool) bool { return p.AllCards }); i >= 0 && c.Mode == api.DRA {
		return plan, usagef("pool %s has allCards, but under --api=dra a unit of a resource is one card; use --api=both", plan.Pools[i].Name)
	}
	if err := file.Settle(plan, c.Policy); err != nil {
		return plan, fmt.Errorf("--config %s: %w", f.offer.file, err)
	}
	return plan, nil
}

// limitTerms settles what a limit gets with each default pool, as a claim without configuration would get it.
func (f *nodeFlags) limitTerms(policy grant.Policy) (map[api.Class]grant.Terms, error) {
	terms := map[api.Class]grant.Terms{}
	for _, class := range api.Classes {
		terms[class] = grant.Terms{Memlock: policy.Memlock}
	}
	for _, pair := range f.classConfigs {
		class, text, _ := strings.Cut(pair, "=")
		if !slices.Contains(api.Classes, api.Class(class)) {
			return nil, usagef("--resource-config must start with efa=, rdma= or neuron=")
		}
		config, err := grant.ParseConfig([]byte(text))
		if err == nil && config.UMAD != nil && *config.UMAD {
			err = errors.New("umad needs a claim, since any pod may ask for a resource")
		}
		if err == nil {
			terms[api.Class(class)], err = policy.Terms(config, grant.Config{})
		}
		if err != nil {
			return nil, usagef("--resource-config for %s: %v", class, err)
		}
	}
	return terms, nil
}
