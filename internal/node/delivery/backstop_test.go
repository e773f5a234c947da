package delivery

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/nri"
)

var errNoexec = errors.New("it is mounted noexec")

// newMemlock is for a runtime with a soft limit of 1 MiB and a hard one of 8 MiB.
func newMemlock(t *testing.T, barred error) *Memlock {
	dir := t.TempDir()
	return &Memlock{
		own: grant.Baseline{Soft: 1 << 20, Hard: 8 << 20, Origin: grant.Inherited}, ceilingFile: filepath.Join(dir, "ceiling"),
		program: &program{file: filepath.Join(dir, "hook"), barred: func() error { return barred }},
	}
}

func TestASpecHasOneHookForEachNeedThatTheRuntimeDoesNotMeet(t *testing.T) {
	m := newMemlock(t, nil)
	for _, c := range []struct {
		needs []Need
		want  []string
	}{
		{[]Need{{"a", grant.Inherit, false}, {"b", 1 << 20, false}}, nil},
		{[]Need{{"a", 2 << 20, false}, {"b", 2 << 20, false}}, []string{"2Mi"}},
		{[]Need{{"a", grant.Unlimited, false}}, []string{"unlimited --ceiling-file=" + m.ceilingFile}},
		{[]Need{{"a", 2 << 20, false}, {"b", grant.Inherit, false}}, []string{"2Mi --for=a"}},
		{[]Need{{"a", 2 << 20, false}, {"b", 4 << 20, false}, {"c", 2 << 20, false}}, []string{"2Mi --for=a --for=c", "4Mi --for=b"}},
		{[]Need{{"a", 1 << 20, true}}, []string{"inherit --host-network"}},
	} {
		edits, err := m.Backstop(Status{NRI: true}, c.needs)
		var got []string
		for _, hook := range edits.Hooks {
			got = append(got, strings.Join(hook.Args[3:], " "))
		}
		if err != nil || len(edits.Mounts) > 0 || !slices.Equal(got, c.want) {
			t.Errorf("%v: got %q, %v and %v", c.needs, got, edits.Mounts, err)
		}
	}
}

func TestTheProgramIsCopiedOnlyOnceItIsNeededAndAgainIfDeleted(t *testing.T) {
	m := newMemlock(t, nil)
	if m.Hook(cdi.Edits{Memlock: 1 << 20}) != nil || m.program.copied {
		t.Error("a limit that the runtime gives has a hook")
	}
	for range 2 {
		path := m.Hook(cdi.Edits{Memlock: 2 << 20}).Path
		if info, err := os.Stat(path); err != nil || info.Mode() != 0o755 || info.Size() == 0 {
			t.Fatalf("the program is %v, %v", info, err)
		}
		testkit.Must(t, os.Remove(path))
	}
}

func TestWithoutAHookAHolderWaitsForNRIOrIsTold(t *testing.T) {
	m, needs := newMemlock(t, errNoexec), []Need{{"a", 2 << 20, false}}
	edits, err := m.Backstop(Status{NRI: true}, needs)
	if err != nil || len(edits.Hooks) > 0 || len(edits.Mounts) != 1 || edits.Mounts[0].HostPath != nri.Gate.HostPath {
		t.Errorf("with NRI: %+v, %v", edits, err)
	}
	if edits, err := m.Backstop(Status{}, needs); !errors.Is(err, errNoexec) || len(edits.Hooks)+len(edits.Mounts) > 0 {
		t.Errorf("without NRI: %+v, %v", edits, err)
	}
}

func TestEachCauseOfALowLimitIsNamed(t *testing.T) {
	capped, fixed := newMemlock(t, nil), newMemlock(t, nil)
	testkit.Must(t, os.WriteFile(capped.ceilingFile, nil, 0o644))
	fixed.own.Origin = grant.Configured
	for name, c := range map[string]struct {
		memlock *Memlock
		nri     bool
		limit   grant.Memlock
		want    string
	}{
		"a hook":                 {newMemlock(t, nil), false, grant.Unlimited, ""},
		"a gate":                 {newMemlock(t, errNoexec), true, grant.Unlimited, ""},
		"neither":                {newMemlock(t, errNoexec), false, grant.Unlimited, "NRI is off and it is mounted noexec"},
		"neither, and no need":   {newMemlock(t, errNoexec), false, 1 << 20, ""},
		"above the ceiling":      {capped, true, grant.Unlimited, "its own hard limit of 8Mi"},
		"at the ceiling":         {capped, true, 8 << 20, ""},
		"above the base spec's":  {fixed, false, 2 << 20, "the runtime's configuration"},
		"within the base spec's": {fixed, false, 1 << 20, ""},
	} {
		got := ""
		for _, f := range c.memlock.Findings(Status{NRI: c.nri}, []Need{{"a", c.limit, false}}) {
			got += f.Message
		}
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestALimitFromTheConfigurationIsNotTakenForEveryContainers(t *testing.T) {
	needs := []Need{{"a", 1 << 20, false}}
	for _, origin := range []grant.Origin{grant.Configured, grant.UnknownOrigin} {
		hooked, barred := newMemlock(t, nil), newMemlock(t, errNoexec)
		hooked.own.Origin, barred.own.Origin = origin, origin
		if edits, err := hooked.Backstop(Status{NRI: true}, needs); err != nil || len(edits.Hooks) != 1 || hooked.Hook(cdi.Edits{Memlock: 1 << 20}) == nil {
			t.Errorf("origin %v: %+v, %v", origin, edits, err)
		}
		for _, nri := range []bool{true, false} {
			if edits, err := barred.Backstop(Status{NRI: nri}, needs); err != nil || len(edits.Hooks)+len(edits.Mounts) > 0 {
				t.Errorf("origin %v, no hook, NRI %v: %+v, %v", origin, nri, edits, err)
			}
		}
	}
}
