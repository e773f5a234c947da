package dra

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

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
	if refusal := r.ask(r.claim("both", "a=neuron-0", "b="+card0))[0].GetError(); !strings.Contains(refusal, "netns mode is exclusive") {
		t.Errorf("a claim with an EFA is answered with %q", refusal)
	}
}
