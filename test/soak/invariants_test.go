package soak_test

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
)

// invariant names a promise that docs/testing.md makes.
type invariant string

const (
	exclusive   invariant = "no device is in two holders' containers"
	ownDevices  invariant = "a container starts with its own devices and no others"
	limited     invariant = "a holder has its memlock limit, and no other container has"
	warned      invariant = "a holder whose devices changed gets an Event"
	recovers    invariant = "the plugin comes back, and restarts for no other cause"
	published   invariant = "the slices equal the hardware"
	remembered  invariant = "a vanished or hung card is known as such"
	cordoned    invariant = "a cordoned card takes no new holder"
	tidy        invariant = "no file is left over"
	unstuck     invariant = "no pod is stuck"
	losesLoudly invariant = "a claim that loses a race is told which card, and a limit fails at admission"
	noLeak      invariant = "heap and goroutines return to their idle level"
)

var invariants = []invariant{exclusive, ownDevices, limited, warned, recovers, published, remembered, cordoned, tidy, unstuck, losesLoudly, noLeak}

// allotment is what the scheduler gave to the requests that a container names. It is empty for a bystander.
type allotment struct {
	claim string
	cards []string
}

// holder is what a container has, beside what it is due.
type holder struct {
	container
	allotment
}

// checkExclusive compares cards as well as nodes, since after a renumbering one card can have two numbers.
func checkExclusive(a, b holder, history []layout) error {
	if a.claim == b.claim || !a.alive.overlaps(b.alive) {
		return nil
	}
	if card, shared := common(a.cards, b.cards); shared {
		return fmt.Errorf("%v of %s and %v of %s both ran with %s", a.container, a.claim, b.container, b.claim, card)
	}
	node, shared := common(a.nodes, b.nodes)
	if !shared || a.inherited(node, history) && b.inherited(node, history) {
		// Each had the number from a card of its own. The one that a renumbering has outdated is owed an Event.
		return nil
	}
	return fmt.Errorf("%v of %s and %v of %s both ran with %s", a.container, a.claim, b.container, b.claim, node)
}

func common(a, b []string) (string, bool) {
	for _, item := range a {
		if slices.Contains(b, item) {
			return item, true
		}
	}
	return "", false
}

// inherited reports whether one of the holder's cards had had the node by the time that it was created.
func (h holder) inherited(node string, history []layout) bool {
	return slices.ContainsFunc(history, func(l layout) bool {
		return !l.from.After(h.creating.until) && slices.ContainsFunc(h.cards, func(card string) bool { return l.nodes[card] == node })
	})
}

// checkDevices lets a container have outdated numbers only if no plugin was there to rewrite its spec or refuse it.
func checkDevices(h holder, history []layout, outages []span) error {
	if slices.ContainsFunc(history, func(l layout) bool { return l.overlaps(h.creating) && l.gives(h.cards, h.nodes) }) {
		return nil
	}
	unwatched := len(h.memlocks) == 0 && slices.ContainsFunc(outages, h.creating.overlaps)
	if unwatched && slices.ContainsFunc(history, func(l layout) bool { return l.from.Before(h.creating.until) && l.gives(h.cards, h.nodes) }) {
		return nil
	}
	return fmt.Errorf("%v, created at %s, is due %v and started with %v", h.container, clock(h.creating.until), h.cards, h.nodes)
}

// checkMemlock also wants the limit in the spec, where `kubectl exec` finds it, unless no plugin was there to put it.
func checkMemlock(h holder, outages []span) error {
	if (h.memlock == memlock) != (len(h.cards) > 0) {
		return fmt.Errorf("%v, created at %s, is due %v and runs with a memlock limit of %d", h.container, clock(h.creating.until), h.cards, h.memlock)
	}
	var want []uint64
	if len(h.cards) > 0 {
		want = []uint64{memlock}
	}
	if slices.Equal(h.memlocks, want) || len(h.memlocks) == 0 && slices.ContainsFunc(outages, h.creating.overlaps) {
		return nil
	}
	return fmt.Errorf("%v, created at %s, has the memlock limits %v in its spec, want %v", h.container, clock(h.creating.until), h.memlocks, want)
}

// outdatedSince returns since when a running holder's nodes have not been those of its cards.
func (h holder) outdatedSince(history []layout) (since time.Time, outdated bool) {
	for _, l := range slices.Backward(history) {
		if l.gives(h.cards, h.nodes) {
			break
		}
		if since, outdated = l.from, true; since.Before(h.creating.from) {
			return h.creating.from, true
		}
	}
	return since, outdated
}

// checkWarned takes the Events of the holder's pod. One about an earlier change does not count.
func checkWarned(h holder, since time.Time, events []corev1.Event) error {
	if slices.ContainsFunc(events, func(e corev1.Event) bool {
		return e.Reason == "DeviceChanged" && !e.LastTimestamp.Time.Before(since.Truncate(time.Second))
	}) {
		return nil
	}
	return fmt.Errorf("%v runs with %v, which since %s are not the nodes of %v, and has no Event that says so", h.container, h.nodes, clock(since), h.cards)
}

// checkSlices wants each card that is present on offer once, and no other. A lost one may stay as a tainted entry.
func checkSlices(all []resourcev1.ResourceSlice, now layout) error {
	var offered []string
	for _, slice := range all {
		for _, d := range slice.Spec.Devices {
			if len(d.Taints) == 0 {
				offered = append(offered, d.Name)
			}
		}
	}
	slices.Sort(offered)
	present := slices.Sorted(maps.Keys(now.nodes))
	if slices.Equal(offered, present) {
		return nil
	}
	return fmt.Errorf("%d devices are on offer and %d present; missing: %v; surplus: %v", len(offered), len(present), without(present, offered), without(offered, present))
}

func without(all, some []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(item string) bool { return slices.Contains(some, item) })
}

// claimFiles lists all that is in the CDI and plugin directories, except what a driver without holders has there.
func claimFiles(cdiDir, pluginDir string) (paths []string) {
	for _, root := range []string{cdiDir, pluginDir} {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, _ error) error {
			fixture := path == root || filepath.Base(path) == "fabricwire.io_plugin.json" ||
				strings.HasPrefix(path, pluginDir+"/cards/") && (entry.IsDir() || filepath.Ext(path) == ".json") ||
				filepath.Dir(path) == pluginDir && (!entry.Type().IsRegular() || slices.Contains([]string{"serialize.lock", "memlock-hook", "node.json"}, entry.Name()))
			if !fixture {
				paths = append(paths, path)
			}
			return nil
		})
	}
	return paths
}

// checkTidy wants no path with the mark in it. The empty mark is in all.
func checkTidy(paths []string, mark string) error {
	if left := slices.DeleteFunc(paths, func(path string) bool { return !strings.Contains(path, mark) }); len(left) > 0 {
		return fmt.Errorf("%d are left, such as %q", len(left), left[:min(len(left), 5)])
	}
	return nil
}

// footprint is what a process holds on to.
type footprint struct {
	goroutines int
	heapKiB    int
}

// heapAllowance is for what a process builds at its first use and keeps, such as the decoders of API types.
const heapAllowance = 1024

func checkFootprint(idle, now footprint) error {
	var errs []error
	if now.goroutines > idle.goroutines {
		errs = append(errs, fmt.Errorf("there are %d goroutines, and were %d", now.goroutines, idle.goroutines))
	}
	if now.heapKiB > idle.heapKiB+heapAllowance {
		errs = append(errs, fmt.Errorf("the heap is %d KiB, and was %d KiB", now.heapKiB, idle.heapKiB))
	}
	return errors.Join(errs...)
}

func clock(at time.Time) string { return at.Format("15:04:05.000") }
