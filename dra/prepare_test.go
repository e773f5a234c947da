package dra

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/nri"
)

const fromClass, fromClaim = resourceapi.AllocationConfigSourceClass, resourceapi.AllocationConfigSourceClaim

func TestCDIAndNRIAgreeOnWhatEachRequestGets(t *testing.T) {
	r := newRig(t)
	claim := configure(r.claim("job", "a="+card0, "b/second="+card1), fromClass, `"mountProfiles":["efa"]`, "b")
	for request, want := range map[string]string{
		"a": "metadata:a uverbs0:192",
		"b": "/opt/efa metadata:b uverbs1:193",
		"":  "/opt/efa metadata:a metadata:b uverbs0:192 uverbs1:193",
	} {
		names := r.names(claim, request)
		edits, err := r.Due(t.Context(), nri.Container{Namespace: "ml", CDINames: names, CDINamesKnown: true})
		testkit.Must(t, err)
		if viaCDI := r.inject(names); viaCDI != want || summary(edits.Edits) != want || edits.Memlock != 1<<16 {
			t.Errorf("request %q: CDI gives %q, NRI %q with memlock %d; want %q", request, viaCDI, summary(edits.Edits), edits.Memlock, want)
		}
	}
	r.unprepare(claim, claim)
	if left := r.leftovers(); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestWithoutCDINamesTheMetadataMountsMakeAHolderAndNoPodIsRead(t *testing.T) {
	r := newRig(t)
	r.names(r.claim("job", "a="+card0, "b="+card1), "")
	b := filepath.Join(r.layout.metadataDir(), "uid-job_b.json")
	for _, c := range []struct {
		namespace, uid, mount, want string
		unproven, refused           bool
	}{
		{"ml", "pod-job", b, "metadata:b uverbs1:193", false, false},
		{"ml", "pod-job", "/etc/hosts", "", false, false},
		{"ml", "pod-job", r.layout.metadataDir(), "", false, false},
		{"ml", "pod-that-joins", b, "metadata:b uverbs1:193", true, false},
		{"other", "pod-with-a-hostPath", b, "", false, true},
	} {
		due, err := r.Due(t.Context(), nri.Container{Namespace: c.namespace, PodName: "job", PodUID: c.uid, Name: "main", MountSources: []string{c.mount}})
		if (err != nil) != c.refused || summary(due.Edits) != c.want || due.Unproven != c.unproven {
			t.Errorf("%+v: got %+v, %v", c, due, err)
		}
	}
	for _, action := range r.api.Actions() {
		if action.GetResource().Resource == "pods" {
			t.Errorf("the driver would %s pods", action.GetVerb())
		}
	}
}

func TestNothingIsPreparedOrStartedWhileCDIIsOff(t *testing.T) {
	r := newRig(t)
	held := r.claim("held", "a="+card0)
	r.names(held, "")
	testkit.Must(t, os.WriteFile(filepath.Join(r.dir, "c.toml"), []byte("version = 3\n[plugins.'io.containerd.cri.v1.runtime']\nenable_cdi = false\n"), 0o644))
	r.restartWith(func(c *node.Config) { c.RuntimeConfig = "/c.toml" })
	for _, answer := range r.ask(held, r.claim("new", "a="+card1)) {
		if !strings.Contains(answer.GetError(), "CDI is off in containerd") {
			t.Errorf("a claim is answered with %v", answer)
		}
	}
	for uid, refused := range map[string]bool{"pod-held": true, "pod-bystander": false} {
		if _, err := r.Due(t.Context(), nri.Container{Namespace: "ml", PodUID: uid, Name: "main"}); (err != nil) != refused {
			t.Errorf("a container of %s: %v", uid, err)
		}
	}
	r.awaitEvent("CDIDisabled", "/c.toml")
}

func TestAHolderThatNothingCanGiveItsLimitIsTold(t *testing.T) {
	r := newRig(t)
	// The driver takes its own limit for the runtime's.
	var own unix.Rlimit
	testkit.Must(t, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &own))
	testkit.Must(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 1 << 15, Max: own.Max}))
	defer func() { testkit.Must(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &own)) }()
	r.restartWith(nil)
	r.names(r.claim("job", "a="+card0), "")
	r.awaitEvent(nri.MemlockNotRaised, "NRI is off and the memlock hook is turned off")
}

func TestUnderNRIInjectionOnlyThePodsSpecAndStatusMakeAHolder(t *testing.T) {
	r := newRig(t)
	r.names(r.claim("job", "a="+card0, "b="+card1), "")
	r.restartWith(injectThroughNRI)
	testkit.Must(t, r.api.Tracker().Add(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ml", Name: "legacy", UID: "pod-legacy"},
		Status: corev1.PodStatus{ExtendedResourceClaimStatus: &corev1.PodExtendedResourceClaimStatus{
			ResourceClaimName: "job", RequestMappings: []corev1.ContainerExtendedResourceRequest{{ContainerName: "main", RequestName: "b"}},
		}},
	}))
	mounts := []string{filepath.Join(r.layout.metadataDir(), "uid-job_a.json")}
	for _, c := range []struct{ pod, uid, container, want string }{
		{"job", "pod-job", "main", "metadata:a metadata:b uverbs0:192 uverbs1:193"},
		{"job", "pod-job", "sidecar", ""},
		{"job", "a-static-pod", "main", ""},
		{"legacy", "pod-legacy", "main", "metadata:b uverbs1:193"},
		{"legacy", "pod-legacy", "sidecar", ""},
	} {
		edits, err := r.Due(t.Context(), nri.Container{Namespace: "ml", PodName: c.pod, PodUID: c.uid, Name: c.container, MountSources: mounts})
		if err != nil || summary(edits.Edits) != c.want {
			t.Errorf("%+v: got %q, %v", c, summary(edits.Edits), err)
		}
	}
}

func TestEachClaimFailsOnItsOwnAndNamesTheCause(t *testing.T) {
	r := newRig(t)
	first, rival := r.claim("first", "a="+card0), r.claim("rival", "a="+card0)
	answers := r.ask(first, rival,
		r.claim("gone", "a=pci-0000-ff-00-0"),
		configure(r.claim("typo", "a="+card1), fromClaim, `"memlok":"1Gi"`),
		configure(r.claim("umad", "a="+card1), fromClaim, `"umad":true`))
	for i, want := range []string{
		"",
		"claim ml/rival: claim ml/first (uid uid-first) still holds " + card0,
		"claim ml/gone: device pci-0000-ff-00-0 is not usable",
		`claim ml/typo: request a: in the claim: bad DeviceConfig: unknown field "memlok"`,
		"claim ml/umad: request a: only a DeviceClass",
	} {
		if got := answers[i].GetError(); !strings.HasPrefix(got, want) || (got == "") != (want == "") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	// A second process, as in a rolling update, knows of the first's claims.
	old := r.service
	r.boot("second")
	if got := r.ask(rival)[0].GetError(); !strings.Contains(got, "ml/first") {
		t.Errorf("the second process answered %q", got)
	}
	r.unprepare(first)
	r.service = old
	r.names(rival, "")
}

func TestSpecsFollowTheCardThroughRemovalAndRenumbering(t *testing.T) {
	r := newRig(t)
	names := r.names(r.claim("job", "a="+card0), "")
	holder := nri.Container{Namespace: "ml", CDINames: names, CDINamesKnown: true}
	mine, other := r.machine.NICs[0], r.machine.NICs[1]
	testkit.Must(t, simulate.Remove(r.dir, mine))
	if _, err := r.Due(t.Context(), holder); err == nil {
		t.Error("NRI let a holder start without its card")
	}
	testkit.Eventually(t, "the card leave the spec", func() bool { return r.inject(names) == "unresolvable" })
	r.awaitEvent(nri.DeviceChanged, "cannot start until it is back")

	testkit.Must(t, simulate.Remove(r.dir, other))
	mine.Verbs, other.Verbs = 1, 0
	testkit.Must(t, simulate.Add(r.dir, other))
	testkit.Must(t, simulate.Add(r.dir, mine))
	testkit.Eventually(t, "the new number", func() bool { return r.inject(names) == "metadata:a uverbs1:193" })
	r.awaitEvent(nri.DeviceChanged, "is now /dev/infiniband/uverbs1")
	testkit.Eventually(t, "the new node in the metadata", func() bool {
		data, _ := os.ReadFile(filepath.Join(r.layout.metadataDir(), "uid-job_a.json"))
		return strings.Contains(string(data), "uverbs1")
	})
}

func TestDeletedSpecsAndDamagedStateAreRebuilt(t *testing.T) {
	r := newRig(t)
	const want = "metadata:a uverbs0:192"
	names := r.names(r.claim("job", "a="+card0), "")
	for _, file := range r.leftovers()[:1] {
		testkit.Must(t, os.Remove(file))
		testkit.Eventually(t, file+" restored", func() bool { return r.inject(names) == want })
	}

	r.halt()
	testkit.Must(t, os.RemoveAll(r.layout.cdiDir))
	testkit.Must(t, os.Truncate(filepath.Join(r.layout.pluginDir, "claims/uid-job.json"), 20))
	orphan := filepath.Join(r.layout.pluginDir, "claims/uid-unknown.json")
	testkit.Must(t, os.WriteFile(orphan, nil, 0o644))
	testkit.Must(t, os.Chtimes(orphan, time.Time{}, time.Unix(1, 0))) // as a power cut leaves it
	r.boot("second")
	if got := r.inject(names); got != want || exists(orphan) {
		t.Errorf("got %q, with files %v", got, r.leftovers())
	}
}

func TestAKilledPodsSocketsAreRemovedAndALiveOnesKept(t *testing.T) {
	r := newRig(t)
	live, dead := r.Plugin, r.layout
	dead.instance = "deadbeef"
	for _, socket := range []string{dead.serviceSocket(), dead.registrationSocket()} {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
		testkit.Must(t, err)
		listener.SetUnlinkOnClose(false)
		testkit.Must(t, listener.Close())
	}
	r.boot("second")
	if err := live.Live(t.Context()); err != nil || exists(dead.serviceSocket()) || exists(dead.registrationSocket()) {
		t.Errorf("a dead socket is left, or the live driver says %v", err)
	}
	testkit.Must(t, os.Remove(r.layout.serviceSocket()))
	if err := r.Live(t.Context()); err == nil {
		t.Error("live without its socket")
	}
}

func TestAClaimForAllDevicesIsNeverQuietlyShort(t *testing.T) {
	r := newRig(t)
	all := func(name string, filtered bool, cards ...string) string {
		var pairs []string
		for _, card := range cards {
			pairs = append(pairs, "a="+card)
		}
		claim := r.claim(name, pairs...)
		request := &resourceapi.ExactDeviceRequest{DeviceClassName: "efa.fabricwire.io", AllocationMode: resourceapi.DeviceAllocationModeAll}
		if filtered {
			request.Selectors = []resourceapi.DeviceSelector{{}}
		}
		claim.Spec.Devices.Requests = []resourceapi.DeviceRequest{{Name: "a", Exactly: request}}
		defer r.unprepare(claim)
		return r.ask(claim)[0].GetError()
	}
	expect := func(got, want string) {
		t.Helper()
		if !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	cards := []string{card0, card1, "pci-0000-90-1b-0", "pci-0000-a0-1b-0"}
	expect(all("whole", false, cards...), "")
	expect(all("early", false, cards[:3]...), "got 3 of 4")
	expect(all("chosen", true, cards[:3]...), "")

	for promise, want := range map[string]string{"8": "4 of the 8", "max": "4 of the 32"} {
		labels := map[string]string{api.ExpectedLabel: promise, corev1.LabelInstanceTypeStable: "p5.48xlarge"}
		_, err := r.api.CoreV1().Nodes().Update(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node", Labels: labels}}, metav1.UpdateOptions{})
		testkit.Must(t, err)
		expect(all("promised-"+promise, false, cards...), want)
	}

	testkit.Must(t, simulate.Remove(r.dir, r.machine.NICs[3]))
	testkit.Eventually(t, "the loss", func() bool { return !r.env.State().Devices[3].Healthy() })
	expect(all("numa0", true, cards[:2]...), "")
	expect(all("broken", true, cards[:3]...), "without pci-0000-a0-1b-0 (")
	if !slices.Equal(r.leftovers(), nil) {
		t.Errorf("left behind: %v", r.leftovers())
	}
}

func TestAClaimInjectedThroughNRIIsRefusedWhileNRIIsAwayEvenIfAlreadyGranted(t *testing.T) {
	r := newRig(t)
	claim := r.claim("job", "a="+card0)
	g, err := grantFor(r.env, claim)
	testkit.Must(t, err)
	g.ViaNRI = true
	testkit.Must(t, r.env.Ledger.With(t.Context(), func(ledger *grant.Ledger) error { return ledger.Put(g) }))
	if got := r.ask(claim)[0].GetError(); !strings.Contains(got, "would start without devices") {
		t.Errorf("got %q", got)
	}
}

func TestANodeThatServesOnlyLimitsKeepsItsOldClaimsAndTakesNoNewOne(t *testing.T) {
	r := newRig(t)
	held := r.claim("held", "a="+card0)
	r.names(held, "")
	r.restartWith(func(c *node.Config) { c.Mode = api.DevicePlugin })
	answers := r.ask(held, r.claim("new", "a="+card1))
	if answers[0].GetError() != "" || !strings.Contains(answers[1].GetError(), "device plugin API") {
		t.Errorf("a claim in use got %q, and a new one %q", answers[0].GetError(), answers[1].GetError())
	}
	if r.unprepare(held); len(r.leftovers()) > 0 || r.Ready() != nil {
		t.Errorf("left behind: %v; readiness: %v", r.leftovers(), r.Ready())
	}
}
