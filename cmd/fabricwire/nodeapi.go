package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/dra"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node/deviceplugin"
	"github.com/fabricwire/fabricwire/internal/node/rival"
)

// nodePlugin is the DRA driver or the device plugin.
type nodePlugin interface {
	Live(ctx context.Context) error
	Ready() error
	Metrics() http.Handler
	Wait() error
}

// apiFlags say how a node offers its devices. Doctor has them too.
type apiFlags struct {
	api       *choice
	pluginDir string
	resources api.Resources
}

func (a *apiFlags) register(flags *pflag.FlagSet) {
	a.api, a.resources = oneOf(string(rival.DRA), string(rival.DevicePlugin)), api.Defaults()
	flags.Var(a.api, "api", "the kubelet API through which the node offers its devices")
	flags.StringVar(&a.pluginDir, "device-plugin-dir", rival.DevicePluginDir, "`directory` of the kubelet's device plugin socket, which ignores its root directory")
	flags.Var(&a.resources, "resources", "the extended resource of each class: efa, rdma or neuron; the device plugin offers only these")
}

func (f *nodeFlags) registerAPI(flags *pflag.FlagSet) {
	f.offer.register(flags)
	flags.StringArrayVar(&f.classConfigs, "resource-config", nil, "the device plugin's DeviceConfig for a class, as `class=JSON`; may be repeated")
	flags.BoolVar(&f.driver.DRANETAttributes, "dranet-attributes", false, "also give EFAs the dra.net/* attributes of AWS's DRA driver, as --driver-name=dra.net does")
	flags.DurationVar(&f.driver.TakeoverDelay, "takeover-delay", 30*time.Second, "how long another allocator must have been gone before its devices are offered")
}

// terms settles what the device plugin gives with each class, as a claim without configuration would get it.
func (f *nodeFlags) terms(policy grant.Policy) (map[api.Class]grant.Terms, error) {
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

// start runs the chosen API. If the node has served the other one, that runs too
// until its pods are gone, offering nothing: they still restart and finish.
func (f *nodeFlags) start(ctx context.Context, driver dra.Options) (nodePlugin, error) {
	resources := f.offer.resources
	driver.DevicePluginDir = f.offer.pluginDir
	driver.Resources = dra.ResourceNames{EFA: resources[api.EFA], RDMA: resources[api.RDMA], Neuron: resources[api.Neuron]}
	plugin := deviceplugin.Options{
		Host: driver.Host, Client: driver.Client, NodeName: driver.NodeName, DriverName: driver.DriverName,
		KubeletDir: driver.KubeletDir, DevicePluginDir: driver.DevicePluginDir, CDIDir: driver.CDIDir, NRISocket: driver.NRISocket,
		InjectNRI: driver.InjectNRI, Resources: resources, Shares: driver.Shares, TakeoverDelay: driver.TakeoverDelay,
	}
	var err error
	if plugin.Terms, err = f.terms(grant.Policy{Memlock: f.memlock, Profiles: driver.MountProfiles}); err != nil {
		return nil, err
	}
	// A Host takes one watcher.
	second, err := f.hardware.open()
	if err != nil {
		return nil, err
	}
	startDriver := func() (nodePlugin, error) { return dra.Start(ctx, driver) }
	startPlugin := func() (nodePlugin, error) { return deviceplugin.Start(ctx, plugin) }
	if rival.API(f.offer.api.value) == rival.DRA {
		if plugin.Host, plugin.Retire = second, true; deviceplugin.HasRun(plugin.CDIDir) {
			retire(ctx, "device plugin", startPlugin)
		}
		return startDriver()
	}
	if driver.Host, driver.Retire = second, true; grant.HasStore(driver.KubeletDir, driver.DriverName) {
		retire(ctx, "DRA driver", startDriver)
	}
	return startPlugin()
}

// retire only logs a failure, which must not take the node's own API down with it.
func retire(ctx context.Context, name string, start func() (nodePlugin, error)) {
	old, err := start()
	go func() {
		if err == nil {
			err = old.Wait()
		}
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(fmt.Errorf("serve the pods of the earlier %s: %w", name, err), "They cannot restart or finish until this pod restarts")
		}
	}()
}
