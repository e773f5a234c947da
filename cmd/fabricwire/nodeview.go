package main

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/selection"
	"github.com/fabricwire/fabricwire/internal/doctor"
	"github.com/fabricwire/fabricwire/internal/doctor/capture"
	"github.com/fabricwire/fabricwire/internal/host/access"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/node/pools"
)

// nodeView says where doctor and capture find a node. Its flags are the node
// command's, so that in the driver's pod their twins describe the driver.
type nodeView struct {
	hostFlags
	setup          doctor.Setup
	inject         *choice
	offer          apiFlags
	expect, listen string
}

func (v *nodeView) register(flags *pflag.FlagSet) {
	v.hostFlags.register(flags)
	v.registerFilter(flags)
	v.offer.register(flags)
	flags.BoolVar(&v.setup.Neuron, "neuron-devices", false, "the driver serves Neuron devices, so their faults and other allocators are errors")
	v.inject = oneOf("cdi", "nri")
	flags.StringVar(&v.expect, "expect", "", "the `number` of healthy devices that the node should have, or max for its instance type's maximum or else all its cards")
	flags.StringVar(&v.setup.Driver, "driver-name", "fabricwire.io", "`name` of the DRA driver")
	flags.StringVar(&v.setup.KubeletDir, "kubelet-dir", "/var/lib/kubelet", "the kubelet's root `directory`")
	flags.StringVar(&v.setup.CDIDir, "cdi-dir", "/var/run/cdi", "the `directory` of the driver's CDI specs on the node")
	flags.StringVar(&v.setup.NRISocket, "nri-socket", "/var/run/nri/nri.sock", "the `path` of the runtime's NRI socket on the node")
	flags.Var(v.inject, "inject", "how the driver puts devices into containers")
	flags.StringVar(&v.listen, "listen", "", "ask the driver at this `address` whether the kubelet has connected")
	flags.StringVar(&v.setup.Runtime, "runtime", "", "the runtime's `version` as 'kubectl get nodes -o wide' shows it, such as containerd://1.7.27")
	flags.StringVar(&v.setup.RuntimeConfig, "runtime-config", "", "the `path` of containerd's configuration on the node, if it is in no usual place")
}

// open returns the root as it is, and the node that it stands for, which differ
// for a capture.
func (v *nodeView) open(ctx context.Context, flags *pflag.FlagSet) (root *nodefs.FS, node fs.FS, setup doctor.Setup, err error) {
	if err := access.Raise(); err != nil {
		return nil, nil, setup, err
	}
	if root, err = v.files(); err != nil {
		return nil, nil, setup, err
	}
	node, captured, err := capture.Replay(root)
	if err != nil {
		return nil, nil, setup, err
	}
	plan, _, err := v.offer.plan(pools.Defaults(v.offer.resources, 1, nil), selection.Filter{})
	if err != nil {
		return nil, nil, setup, err
	}
	setup = v.setup
	setup.InjectNRI = v.inject.value == "nri"
	choose := func(labels map[string]string) {
		setup.Cards, setup.Pools = v.filter.Over(plan.CardsOn(labels)), plan.PoolsOn(labels)
	}
	choose(nil)
	if captured != nil {
		// The paths decided what was captured, so only the judgement can change.
		setup = *captured
		if flags.Changed("runtime") {
			setup.Runtime = v.setup.Runtime
		}
		if setup.Cards = v.filter.Over(setup.Cards); flags.Changed("config") {
			choose(nil)
		}
	} else if v.machine == "" {
		if setup.DevicePluginDir = v.offer.pluginDir; flags.Changed("api") {
			setup.API = api.Mode(v.offer.api.value)
		}
		borrowDirectories(root, setup, flags)
		if setup.Views, err = capture.ViewsOf(root, setup.NRISocket); err != nil {
			return nil, nil, setup, err
		}
		choose(lastLabels(setup.KubeletDir, setup.Driver))
		setup = doctor.AskKubelet(ctx, root, setup, plan.Published())
		if v.listen != "" {
			setup.Readiness = doctor.AskDriver(ctx, v.listen)
		}
	}
	if setup.Runtime != "" && !doctor.KnownRuntime(setup.Runtime) {
		return nil, nil, setup, usagef("--runtime %q is not like containerd://1.7.27 or cri-o://1.34.1", setup.Runtime)
	}
	if v.expect != "" {
		setup.Expect, err = parseExpect(v.expect, node, setup)
	}
	return root, node, setup, err
}

// lastLabels returns those that the driver last saw on its Node.
func lastLabels(kubeletDir, driver string) map[string]string {
	config := node.Config{KubeletDir: kubeletDir, DriverName: driver}
	return config.LastLabels()
}

// borrowDirectories finds the directories that the driver's pod has at the node's
// own paths rather than under the root. Only named ones are looked for.
func borrowDirectories(root *nodefs.FS, setup doctor.Setup, flags *pflag.FlagSet) {
	if flags.Changed("kubelet-dir") {
		root.Borrow(path.Join(setup.KubeletDir, "plugins_registry"))
		root.Borrow(path.Join(setup.KubeletDir, "plugins", setup.Driver))
		root.Borrow(path.Join(setup.KubeletDir, "pod-resources"))
	}
	if flags.Changed("device-plugin-dir") {
		root.Borrow(setup.DevicePluginDir)
	}
	if flags.Changed("cdi-dir") {
		root.Borrow(setup.CDIDir)
	}
	if flags.Changed("nri-socket") && setup.NRISocket != "" {
		root.Borrow(path.Dir(setup.NRISocket))
	}
}

func parseExpect(value string, node fs.FS, setup doctor.Setup) (int, error) {
	if value != "max" {
		n, err := strconv.Atoi(value)
		if err != nil || n < 0 {
			return 0, usagef("--expect %q is not a number of devices, or max", value)
		}
		return n, nil
	}
	n, err := doctor.MostDevices(node, setup)
	if err != nil {
		return 0, fmt.Errorf("--expect max: count the node's cards: %w", err)
	}
	return n, nil
}
