package delivery

import (
	"os"
	"testing"
	"time"

	cdilib "tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/fabricwire/fabricwire/internal/doctor"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

var off = finding.New(finding.Error, "cdi-disabled", "CDI is off")

func TestOnlyAChangeInWhoReadsOverrulesTheConfiguration(t *testing.T) {
	// A probe is read (r) or not (s), in capitals if the runtime has restarted. After each, the node is open (o) or closed (x).
	for name, c := range map[string]struct {
		start        verdict
		probes, want string
	}{
		"on, in a runtime that never found the directory": {verdict{}, "sssss", "ooooo"},
		"on, and the runtime restarts":                    {verdict{}, "rssrss", "oooooo"},
		"turned off and on again":                         {verdict{}, "rssssr", "oooxxo"},
		"turned off before it ever read":                  {verdict{}, "sSss", "ooox"},
		"off, and mended":                                 {verdict{fault: off}, "ssr", "xxo"},
		"off, beside Docker":                              {verdict{fault: off}, "rrr", "xxx"},
		"off, beside Docker, and mended":                  {verdict{fault: off}, "rR", "xo"},
		"off by a guess":                                  {verdict{fault: off, doubted: true}, "r", "o"},
	} {
		v, got := c.start, ""
		for _, probe := range c.probes {
			v = v.next(probe == 'r' || probe == 'R', probe < 'a')
			got += map[bool]string{true: "o", false: "x"}[v.fault.Code == ""]
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

// follow starts the cache that containerd and CRI-O embed.
func follow(t *testing.T, dir string) {
	cache, err := cdilib.NewCache(cdilib.WithSpecDirs(dir))
	testkit.Must(t, err)
	t.Cleanup(func() { _ = cache.Configure(cdilib.WithAutoRefresh(false)) })
}

func TestAProbeIsReadOnlyByARuntimeAndLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	if read, err := isRead(t.Context(), dir, 50*time.Millisecond); read || err != nil {
		t.Errorf("without a runtime: %v, %v", read, err)
	}
	follow(t, dir)
	if read, err := isRead(t.Context(), dir, time.Minute); !read || err != nil {
		t.Errorf("with a runtime: %v, %v", read, err)
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestWhatProbesHaveShownLastsAsLongAsTheCopyOfTheConfiguration(t *testing.T) {
	dir, state := t.TempDir(), t.TempDir()
	process := func(view string) *CDI { return &CDI{Dir: dir, StateDir: state, View: view} }
	expect := func(when, view string, configured finding.Finding, closed bool) {
		t.Helper()
		if fault := process(view).Judge(t.Context(), doctor.Delivery{Fault: configured}); (fault.Code != "") != closed {
			t.Errorf("%s: the fault is %+v", when, fault)
		}
	}
	first := process("first")
	first.verdict = verdict{expected: true, misses: missLimit - 1}
	first.probe(t.Context())
	expect("turned off, after a restart", "first", finding.Finding{}, true)
	expect("turned off, with a new copy that says on", "second", finding.Finding{}, false)
	early := &CDI{Dir: dir, StateDir: t.TempDir()}
	early.Judge(t.Context(), doctor.Delivery{Fault: off})

	follow(t, dir)
	testkit.Eventually(t, "a node that was mended between two processes to open", func() bool {
		return (&CDI{Dir: dir, StateDir: early.StateDir}).Judge(t.Context(), doctor.Delivery{Fault: off}).Code == ""
	})
	testkit.Eventually(t, "the node to open", func() bool {
		first.probe(t.Context())
		return first.verdict.fault.Code == ""
	})
	expect("mended, after a restart", "first", off, false)
	expect("mended, with a new copy that says off", "second", off, true)
}
