package grant

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func admitClaim(t *testing.T, s *Store, g *Grant) error {
	return s.With(t.Context(), func(l *Ledger) error { return l.AdmitClaim(g, noon) })
}

func admitLimit(t *testing.T, s *Store, at time.Time, ids ...string) error {
	var holds []Hold
	for _, id := range ids {
		holds = append(holds, HoldOf("example.com/nic", id))
	}
	return s.With(t.Context(), func(l *Ledger) error { return l.AdmitLimit(holds, at) })
}

func TestOfAClaimAndALimitThatRaceForACardInTwoProcessesOneWins(t *testing.T) {
	dir := t.TempDir()
	one, other := open(t, dir, "boot"), open(t, dir, "boot")
	for i := range 100 {
		card := fmt.Sprint("card-", i)
		var claimErr, limitErr error
		var racing sync.WaitGroup
		racing.Go(func() { claimErr = admitClaim(t, one, holding(card, card)) })
		racing.Go(func() { limitErr = admitLimit(t, other, noon, card+"::2") })
		racing.Wait()
		if loss := errors.Join(claimErr, limitErr); (claimErr == nil) == (limitErr == nil) || !strings.Contains(loss.Error(), card) {
			t.Fatalf("the claim got %v, and the limit %v", claimErr, limitErr)
		}
	}
}

func TestAClaimThatLostGetsItsCardBeforeAnyLaterLimit(t *testing.T) {
	dir, claim := t.TempDir(), holding("u", "card")
	s := open(t, dir, "boot")
	lose := func() {
		t.Helper()
		testkit.Must(t, s.With(t.Context(), func(l *Ledger) error { return l.SetLimits(Limits{"card": {Namespace: "ml", Pod: "job"}}) }))
		if err := admitClaim(t, s, claim); err == nil || !strings.HasPrefix(err.Error(), "pod ml/job holds card through a resource limit") {
			t.Fatalf("the claim got %v", err)
		}
		testkit.Must(t, s.With(t.Context(), func(l *Ledger) error { return l.SetLimits(nil) }))
	}
	forget := func() { testkit.Must(t, s.With(t.Context(), func(l *Ledger) error { return l.Delete("u") })) }
	lose()
	if err := admitLimit(t, open(t, dir, "boot"), noon.Add(2*time.Minute), "card"); err == nil {
		t.Error("in another process, a limit took the card between the kubelet's retries")
	}
	testkit.Must(t, admitLimit(t, s, noon, "another"), admitClaim(t, s, claim))
	forget()

	lose()
	forget()
	testkit.Must(t, admitLimit(t, s, noon, "card"))
	lose()
	testkit.Must(t, admitLimit(t, s, noon.Add(waitLimit+time.Second), "card"))
}

func TestAdminAccessNeitherWaitsForALimitNorKeepsOneOut(t *testing.T) {
	s, monitor := open(t, t.TempDir(), "boot"), holding("u", "card")
	monitor.Holdings[0].Admin = true
	testkit.Must(t, admitLimit(t, s, noon, "card"), admitClaim(t, s, monitor), admitLimit(t, s, noon, "card::2"))
}

func TestLimitsOpenWholeOrKeepClaimsOut(t *testing.T) {
	sample, err := os.ReadFile("testdata/limits-v1.json")
	testkit.Must(t, err)
	for _, c := range []struct{ content, boot, want string }{
		{string(sample), "boot", "pod ml/job holds pci-0000-4f-00-0 through"},
		{string(sample), "next boot", "<nil>"},
		{"{", "boot", "record of resource limits is unreadable"},
	} {
		dir := t.TempDir()
		testkit.Must(t, os.WriteFile(filepath.Join(dir, "limits.json"), []byte(c.content), 0o644))
		if err := admitClaim(t, open(t, dir, c.boot), holding("u", "pci-0000-4f-00-0")); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%.10s in %s: got %v, want %s", c.content, c.boot, err, c.want)
		}
		if err := admitLimit(t, open(t, dir, c.boot), noon, "pci-0000-50-00-0"); (err == nil) != (c.boot != "boot") {
			t.Errorf("%.10s in %s: a limit for a waiting claim's card got %v", c.content, c.boot, err)
		}
	}
}

func TestAWaitForEitherLockEndsWithItsContext(t *testing.T) {
	dir := t.TempDir()
	busy, other := open(t, dir, "boot"), open(t, dir, "boot")
	testkit.Must(t, busy.With(t.Context(), func(*Ledger) error {
		for name, s := range map[string]*Store{"in this process": busy, "in the other": other} {
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
			if err := s.With(ctx, func(*Ledger) error { return nil }); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("%s: got %v", name, err)
			}
			cancel()
		}
		return nil
	}))
}

func TestAPodThatAsksBothWaysIsNotToldToWaitForItself(t *testing.T) {
	s, claim := open(t, t.TempDir(), "boot"), holding("u", "card")
	claim.Pods = []Pod{{Name: "job"}}
	testkit.Must(t, s.With(t.Context(), func(l *Ledger) error { return l.SetLimits(Limits{"card": {Namespace: "ml", Pod: "job"}}) }))
	if err := admitClaim(t, s, claim); !strings.Contains(fmt.Sprint(err), "the claim's own pod") {
		t.Errorf("got %v", err)
	}
}
