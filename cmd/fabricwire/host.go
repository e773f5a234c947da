package main

import (
	"strings"

	"github.com/spf13/pflag"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api/selection"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/simulate"
)

// hostFlags say which hardware a command reads.
type hostFlags struct {
	root, machine string
	neuron        bool
	filter        selection.Filter
}

func (h *hostFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&h.root, "root", "/", "read the host's sys and dev under this `directory`")
	flags.StringVar(&h.machine, "simulate", "", "read a simulated `machine`: "+strings.Join(simulate.Names(), ", "))
}

// registerNeuron is for the commands that show or hand out devices.
func (h *hostFlags) registerNeuron(flags *pflag.FlagSet) {
	flags.BoolVar(&h.neuron, "neuron-devices", false, "include whole Neuron devices (/dev/neuronN)")
}

// registerFilter adds --include and --exclude.
func (h *hostFlags) registerFilter(flags *pflag.FlagSet) { h.filter.Register(flags) }

func (h *hostFlags) open() (*device.Host, error) {
	host, err := h.locate()
	if err != nil {
		return nil, err
	}
	if h.neuron {
		host.IncludeNeuron()
	}
	h.filter.Apply(host)
	return host, nil
}

func (h *hostFlags) locate() (*device.Host, error) {
	if h.machine == "" {
		return device.Open(h.root)
	}
	if h.root != "/" {
		return nil, usagef("give --root or --simulate, not both")
	}
	machine, err := simulate.Lookup(h.machine)
	if err != nil {
		return nil, usageError{err}
	}
	return device.FromFS(machine.FS()), nil
}

func (h *hostFlags) scan() (device.Snapshot, error) {
	host, err := h.open()
	if err != nil {
		return device.Snapshot{}, err
	}
	return host.Scan()
}

// files opens --root or --simulate for reading beyond sys and dev.
func (h *hostFlags) files() (*nodefs.FS, error) {
	if h.machine == "" {
		return nodefs.Open(h.root)
	}
	host, err := h.open()
	if err != nil {
		return nil, err
	}
	return nodefs.New(host.FS()), nil
}
