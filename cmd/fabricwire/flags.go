package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/simulate"
)

// flagsFromEnvironment fills the flags that the command line left out.
func flagsFromEnvironment(flags *pflag.FlagSet) error {
	var errs []error
	given := map[string]bool{}
	flags.Visit(func(f *pflag.Flag) { given[f.Name] = true })
	// Either of these on the command line overrides both variables.
	if given["root"] || given["simulate"] {
		given["root"], given["simulate"] = true, true
	}
	flags.VisitAll(func(f *pflag.Flag) {
		name := "FABRICWIRE_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		value, set := os.LookupEnv(name)
		if !set || given[f.Name] || f.Name == "help" || f.Name == "version" || value == "" && f.Value.Type() != "string" {
			return
		}
		if err := flags.Set(f.Name, value); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", name, err))
		}
	})
	return errors.Join(errs...)
}

// choice is a flag that takes one of a few words.
type choice struct {
	value   string
	allowed []string
}

// oneOf returns a choice whose default is the first word.
func oneOf(allowed ...string) *choice { return &choice{value: allowed[0], allowed: allowed} }

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return strings.Join(c.allowed, "|") }

func (c *choice) Set(value string) error {
	if !slices.Contains(c.allowed, value) {
		return fmt.Errorf("choose from %s", strings.Join(c.allowed, ", "))
	}
	c.value = value
	return nil
}

// hostFlags say which hardware a command reads.
type hostFlags struct {
	root, machine string
	neuron        bool
}

func (h *hostFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&h.root, "root", "/", "read the host's sys and dev under this `directory`")
	flags.StringVar(&h.machine, "simulate", "", "read a simulated `machine`: "+strings.Join(simulate.Names(), ", "))
}

// registerNeuron is for the commands that show or hand out devices.
func (h *hostFlags) registerNeuron(flags *pflag.FlagSet) {
	flags.BoolVar(&h.neuron, "neuron-devices", false, "include whole Neuron devices (/dev/neuronN)")
}

func (h *hostFlags) open() (*device.Host, error) {
	host, err := h.locate()
	if err == nil && h.neuron {
		host.IncludeNeuron()
	}
	return host, err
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

func printJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
