package dra

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/nri"
)

func TestAHeldCardThatDiesStartsNoContainerAndItsHolderIsTold(t *testing.T) {
	r := newRig(t)
	r.restartWith(withStatus)
	names := r.names(r.claim("job", "a="+card0), "")
	awaitReady := func(want bool) {
		testkit.Eventually(t, "the claim's condition", func() bool {
			return meta.IsStatusConditionTrue(r.awaitStatus("job", 1).Status.Devices[0].Conditions, "Ready") == want
		})
	}
	awaitReady(true)

	testkit.Must(t, simulate.SetCounter(r.dir, r.machine.NICs[0], health.LostCommands, 1))
	if _, err := r.Due(t.Context(), nri.Container{Namespace: "ml", CDINames: names, CDINamesKnown: true}); err == nil || !strings.Contains(err.Error(), health.LostCommands) {
		t.Errorf("a new container is told %v", err)
	}
	r.awaitEvent(nri.DeviceChanged, card0+" is not usable: it left a command unanswered")
	awaitReady(false)
	r.restartWith(withStatus)
	if got := r.inject(names); got != "unresolvable" {
		t.Errorf("without NRI a container gets %q", got)
	}

	testkit.Must(t, simulate.Remove(r.dir, r.machine.NICs[0]), simulate.Add(r.dir, r.machine.NICs[0]))
	awaitReady(true)
	testkit.Eventually(t, "the spec", func() bool { return r.inject(names) == "metadata:a uverbs0:192" })
}

func TestAHolderIsToldOfACardThatDiedWhileNoPluginRan(t *testing.T) {
	r := newRig(t)
	r.names(r.claim("job", "a="+card0), "")
	r.halt()
	testkit.Must(t, simulate.SetCounter(r.dir, r.machine.NICs[0], health.LostCommands, 1))
	r.restartWith(withStatus)
	r.awaitEvent(nri.DeviceChanged, card0+" is not usable: it left a command unanswered")
}

func TestACardThatHasJustDiedIsNotPrepared(t *testing.T) {
	r := newRig(t)
	testkit.Must(t, simulate.SetCounter(r.dir, r.machine.NICs[1], health.LostCommands, 1))
	if refusal := r.ask(r.claim("job", "a="+card0, "a="+card1))[0].GetError(); !strings.Contains(refusal, card1+" is not usable") || len(r.leftovers()) > 0 {
		t.Errorf("the claim is told %q, and leaves %q", refusal, r.leftovers())
	}
}

func TestAPortThatHasJustGoneDownServesOnlyAClaimThatToleratesIt(t *testing.T) {
	r := newRig(t)
	r.halt()
	machine, err := simulate.Lookup("infiniband")
	testkit.Must(t, err, os.RemoveAll(r.dir+"/sys"), os.RemoveAll(r.dir+"/dev"), os.RemoveAll(r.layout.pluginDir), machine.Write(r.dir))
	r.boot("infiniband")
	cards := r.env.State().Host.Devices
	r.names(r.claim("holder", "a="+cards[0].Name), "")
	for _, d := range cards[:2] {
		testkit.Must(t, os.WriteFile(filepath.Join(r.dir, d.SysPath, "ports/1/state"), []byte("1: DOWN\n"), 0o644))
	}
	if refusal := r.ask(r.claim("late", "a="+cards[1].Name))[0].GetError(); !strings.Contains(refusal, "no port is active") {
		t.Errorf("the claim is told %q", refusal)
	}
	r.awaitEvent("PortDown", cards[0].Name)
	tolerant := r.claim("tolerant", "a="+cards[1].Name)
	tolerant.Status.Allocation.Devices.Results[0].Tolerations = []resourceapi.DeviceToleration{{Key: api.UnhealthyTaint, Operator: resourceapi.DeviceTolerationOpExists}}
	r.names(tolerant, "")
}
