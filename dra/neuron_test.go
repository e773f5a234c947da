package dra

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/nri"
)

func TestNeuronDevicesAreServedWhateverTheRDMANetnsMode(t *testing.T) {
	r := newRig(t)
	testkit.Must(t, simulate.AddNeuron(r.dir, 0, simulate.NeuronMajor))
	testkit.Must(t, os.WriteFile(filepath.Join(r.dir, "sys/module/ib_core/parameters/netns_mode"), []byte("N\n"), 0o644))
	r.restartWith(func(o *node.Config) { o.Host.IncludeNeuron() })

	names := r.names(r.claim("model", "r=neuron-0"), "")
	edits, err := r.Due(t.Context(), nri.Container{Namespace: "ml", PodUID: "pod-model", CDINames: names, CDINamesKnown: true})
	testkit.Must(t, err)
	if want := "metadata:r neuron0:0"; r.inject(names) != want || summary(edits.Edits) != want {
		t.Errorf("CDI gives %q and NRI %q, want %q", r.inject(names), summary(edits.Edits), want)
	}
	efa := nri.Container{Namespace: "ml", PodUID: "pod-efa", CDINames: r.names(r.claim("efa", "a="+card0), ""), CDINamesKnown: true}
	if _, err := r.Due(t.Context(), efa); !errors.Is(err, grant.ErrExclusiveNetns) {
		t.Errorf("a container with an EFA and a network of its own is answered with %v", err)
	}
	r.awaitEvent("HostNetworkNotChecked", "hostNetwork: true")
}
