// Package neuron_test compares the Trainium group ids with those of the module that AWS's drivers use.
package neuron_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	_ "unsafe" // for go:linkname

	"github.com/aws-neuron/connected-device-maps-over-efa-for-neuron/lookup"
	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/simulate"
)

// The module loads one table, for the machine that it runs on, when the program starts. These are the
// variables through which its own tests load another.

//go:linkname readFile github.com/aws-neuron/connected-device-maps-over-efa-for-neuron/lookup.osReadFile
var readFile func(string) ([]byte, error)

//go:linkname load github.com/aws-neuron/connected-device-maps-over-efa-for-neuron/lookup.initMappings
var load func()

//go:linkname errLoad github.com/aws-neuron/connected-device-maps-over-efa-for-neuron/lookup.initError
var errLoad error

//go:linkname knownTypes github.com/aws-neuron/connected-device-maps-over-efa-for-neuron/lookup.efaEnabledDevice
var knownTypes map[string]bool

//go:linkname efaToNeuron github.com/aws-neuron/connected-device-maps-over-efa-for-neuron/lookup.efaToNeuron
var efaToNeuron map[string]string

//go:linkname neuronToEFA github.com/aws-neuron/connected-device-maps-over-efa-for-neuron/lookup.neuronToEfa
var neuronToEFA map[string]string

func pretend(instanceType string) {
	klog.SetLogger(logr.Discard())
	clear(efaToNeuron)
	clear(neuronToEFA)
	readFile, errLoad = func(string) ([]byte, error) { return []byte(instanceType + "\n"), nil }, nil
	load()
}

// compare returns how many of the machine's devices have ids.
func compare(t *testing.T, m simulate.Machine) (grouped int) {
	t.Helper()
	host := device.FromFS(m.FS())
	host.IncludeNeuron()
	snapshot, err := host.Scan()
	if err != nil || len(snapshot.Devices) != len(m.NICs)+m.Neurons {
		t.Fatalf("%s: %d devices, error %v", m.Name, len(snapshot.Devices), err)
	}
	for i, d := range snapshot.Devices {
		want, err := lookup.GetEFADeviceGroupIDs(d.Address)
		if d.Type == device.Neuron {
			want, err = lookup.GetNeuronDeviceGroupIDs(strconv.Itoa(i - len(m.NICs)))
		}
		if got := d.Groups.Attributes(); err != nil || !maps.Equal(got, want) {
			t.Errorf("%s: %s has %v, and AWS gives %v (error %v)", m.Name, d.Name, got, want, err)
		}
		if len(want) > 0 {
			grouped++
		}
	}
	return grouped
}

func TestGroupIDsEqualAWSsOnEveryTypeThatItKnows(t *testing.T) {
	pretend("")
	types, total := slices.Sorted(maps.Keys(knownTypes)), 0
	for _, name := range types {
		pretend(name)
		m := simulate.Machine{Name: name, Neurons: len(neuronToEFA)}
		for i, address := range append(slices.Collect(maps.Keys(efaToNeuron)), "0000:01:00.0") {
			m.NICs = append(m.NICs, simulate.NIC{
				Function: simulate.Function{Address: address, Parent: "pci0000:00", Driver: "efa"},
				IBName:   fmt.Sprint("efa_", i), Verbs: i, Ports: []simulate.Port{{State: "4: ACTIVE"}},
			})
		}
		grouped := compare(t, m)
		if grouped == 0 || grouped != len(m.NICs)-1+m.Neurons {
			t.Errorf("%s: %d devices have ids; want all but the EFA at an unlisted address", name, grouped)
		}
		total += grouped
	}
	if len(types) == 0 {
		t.Fatal("the module knows no instance type")
	}
	t.Logf("compared %d devices of %d instance types", total, len(types))
}

func TestOnlyTheSimulatedTrainiumMachinesHaveGroupIDs(t *testing.T) {
	want := map[string]int{"trn1.32xlarge": 8 + 16, "trn2.48xlarge": 16 + 16}
	for _, name := range simulate.Names() {
		pretend(name)
		m, _ := simulate.Lookup(name)
		m.NICs = slices.DeleteFunc(m.NICs, func(nic simulate.NIC) bool { return nic.Driver != "efa" })
		if got := compare(t, m); got != want[name] {
			t.Errorf("%s: %d devices have ids, want %d", name, got, want[name])
		}
	}
}
