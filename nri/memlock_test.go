package nri

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/nri/pkg/api"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

func TestALimitThatTheRuntimeHidesIsNeitherDoubledNorLowered(t *testing.T) {
	const low, high = 8 << 20, cdi.Unlimited
	for _, c := range []struct {
		runtime, container string
		origin             grant.Origin
		baseline           uint64
		adds               bool
		// atCreation and atAudit are the warnings for a container that the plugin sees made, and for one that it missed.
		atCreation, atAudit string
	}{
		{"containerd 2.1.4", "holder", grant.Inherited, low, true, "", MemlockNotRaised},
		{"containerd 2.1.4", "holder", grant.UnknownOrigin, low, true, "", MemlockNotRaised},
		{"containerd 2.1.4", "holder", grant.Configured, low, false, MemlockNotRaised, MemlockNotRaised},
		{"containerd 2.1.4", "holder", grant.Configured, high, false, "", ""},
		{"containerd 1.7.27", "modest", grant.Configured, high, false, "", ""},
		{"containerd 1.7.27", "modest", grant.UnknownOrigin, high, false, "", ""},
		{"containerd 1.7.27", "modest", grant.Inherited, high, true, "", ""},
		{"cri-o 1.35.2", "holder", grant.Configured, high, false, "", ""},
		// These show that the container has no limit, as under a runtime class with another base spec.
		{"cri-o 1.36.0", "holder", grant.Configured, low, true, "", MemlockNotRaised},
		{"containerd 2.3.0", "holder", grant.Configured, low, true, "", MemlockNotRaised},
	} {
		source := &source{baseline: grant.Baseline{Soft: c.baseline, Hard: c.baseline, Origin: c.origin}}
		s, spec := newSession(source), container("", c.container, 195, 0)
		name, version, _ := strings.Cut(c.runtime, " ")
		_, err := s.Configure(t.Context(), "", name, version)
		testkit.Must(t, err)
		adjust, _, err := s.CreateContainer(t.Context(), pod, spec)
		testkit.Must(t, err)
		s.audit(t.Context(), existing{describe(pod, spec, false), spec})
		got := strings.Fields(strings.Join(source.warned(), " "))
		if adds := len(adjust.GetRlimits()) > 0; adds != c.adds || !slices.Equal(got, strings.Fields(c.atCreation+" "+c.atAudit)) {
			t.Errorf("%+v: adds a limit: %v; warns of %q", c, adds, got)
		}
	}
}

func TestTheHookComesThroughNRIOnlyToFindTheRuntimesCeiling(t *testing.T) {
	for _, c := range []struct {
		viaNRI bool
		hard   uint64
		hooks  int
	}{{true, 8 << 20, 1}, {true, cdi.Unlimited, 0}, {false, 8 << 20, 0}} {
		adjust := &api.ContainerAdjustment{}
		memlockOf(&api.Container{}, Due{Edits: due, ViaNRI: c.viaNRI, Hook: hook}, grant.Baseline{Hard: c.hard}, true).adjust(adjust)
		if got := adjust.GetHooks().GetCreateRuntime(); len(got) != c.hooks {
			t.Errorf("%+v: the hooks are %v", c, got)
		}
	}
}

func TestAPresumedLimitGetsTheHookAndTheLargestSignedOneIsUnlimited(t *testing.T) {
	due := Due{ViaNRI: true, Hook: &specs.Hook{Path: "/" + HookFile}}
	due.Memlock = cdi.Unlimited
	baseline := grant.Baseline{Soft: cdi.Unlimited, Hard: cdi.Unlimited, Origin: grant.Configured}
	var adjust api.ContainerAdjustment
	memlockOf(&api.Container{}, due, baseline, false).adjust(&adjust)
	if len(adjust.GetRlimits()) != 0 || len(adjust.GetHooks().GetCreateRuntime()) != 1 {
		t.Errorf("where the runtime hides limits: %v", &adjust)
	}
	signed := &api.Container{Rlimits: []*api.POSIXRlimit{{Type: grant.MemlockType, Soft: math.MaxInt64, Hard: math.MaxInt64}}}
	if reason, message := memlockOf(signed, due, baseline, true).warning("job", false); reason != "" {
		t.Error(message)
	}
}
