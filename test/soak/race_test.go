package soak_test

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// raceSpread is the time within which the pods of a race are created.
const raceSpread = 3 * time.Second

// raceFaults are those that need no holder of a claim to strike.
var raceFaults = []string{"plugin killed", "CDI specs deleted", "kubelet restarted", "containerd restarted", "slices deleted"}

// losses counts the jobs that were bound to a node on which the other API had come first.
type losses struct {
	mu sync.Mutex
	// failedPods counts each replacement of a limit's pod that failed too.
	claims, limits, failedPods int
}

// raceTally covers the free races in which no fault struck, since a fault fails pods by itself.
type raceTally struct{ races, collided, claims, limits, failedPods int }

// races lets claims and limits contend for the idle node. It forces a loss of each kind, and then lets count races run freely.
func (s *soak) races(count int) {
	s.until("a claim that lost to a limit", func(l *losses) bool { return l.claims > 0 }, s.bindBothAtOnce)
	s.until("a limit that lost to a claim", func(l *losses) bool { return l.limits > 0 }, s.bindLimitWithinTheLag)
	for number := range count {
		var struck step
		if number%3 == 2 {
			name := raceFaults[number/3%len(raceFaults)]
			struck = step{faults[slices.IndexFunc(faults, func(f fault) bool { return f.name == name })]}
		}
		lost := s.race(func(all *sync.WaitGroup, lost *losses) { s.raceFreely(all, lost, struck) })
		if struck == nil {
			s.tally = raceTally{
				s.tally.races + 1, s.tally.collided + min(1, lost.claims+lost.limits),
				s.tally.claims + lost.claims, s.tally.limits + lost.limits, s.tally.failedPods + lost.failedPods,
			}
		}
	}
}

// until repeats an opening, which makes its outcome very likely but not certain.
func (s *soak) until(what string, seen func(*losses) bool, opening func(*sync.WaitGroup, *losses)) {
	for range 8 {
		if seen(s.race(opening)) {
			return
		}
	}
	s.t.Errorf("no race ended with %s", what)
}

// race starts on an idle node, and ends when every job has run and the node is idle again.
func (s *soak) race(opening func(*sync.WaitGroup, *losses)) *losses {
	s.comesTrue(published, s.offersAllToLimits)
	start, lost, stop := time.Now(), &losses{}, s.recordLimits()
	var all sync.WaitGroup
	opening(&all, lost)
	all.Wait()
	stop()
	s.checkQuiet()
	s.t.Logf("%s race: %d claims and %d limits lost, %d pods failed; idle again after %.0f s",
		clock(start), lost.claims, lost.limits, lost.failedPods, time.Since(start).Seconds())
	return lost
}

func (s *soak) offersAllToLimits() error {
	object, err := s.Client.CoreV1().Nodes().Get(s.t.Context(), lab.NodeName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if got := object.Status.Allocatable[efaResource]; int(got.Value()) != len(s.hardware.nics) {
		return fmt.Errorf("%d devices are allocatable", got.Value())
	}
	return nil
}

// raceClaim runs a claim's job. If a limit is in its way, its Event must name one of its cards.
func (s *soak) raceClaim(j *job, lost *losses) {
	claim, started := s.launch(j)
	sleep(s.t.Context(), j.stay)
	events, _ := s.eventsOf(j.pods[0].Name)
	i := slices.IndexFunc(events, func(e corev1.Event) bool { return strings.Contains(e.Message, "through a resource limit") })
	if started && i >= 0 {
		cards := allotmentOf(corev1.Container{Resources: corev1.ResourceRequirements{Claims: []corev1.ResourceClaim{{}}}}, claim).cards
		if !slices.ContainsFunc(cards, func(card string) bool { return strings.Contains(events[i].Message, card) }) {
			s.holds(losesLoudly, fmt.Errorf("claim %s has %v, and was told: %s", claim.Name, cards, events[i].Message))
		}
		lost.mu.Lock()
		lost.claims++
		lost.mu.Unlock()
	}
	s.finish(j, claim, started)
}

// raceLimit runs a limit's job. Any pod of it that failed must have done so at admission.
func (s *soak) raceLimit(j limitJob, lost *losses) {
	failed := s.visitWithLimit(j)
	for _, pod := range failed {
		if reason := pod.Status.Reason; reason != "UnexpectedAdmissionError" && reason != "OutOf"+efaResource {
			s.holds(losesLoudly, fmt.Errorf("pod %s failed with %q: %s", pod.Name, reason, pod.Status.Message))
		}
	}
	lost.mu.Lock()
	defer lost.mu.Unlock()
	lost.limits, lost.failedPods = lost.limits+min(1, len(failed)), lost.failedPods+len(failed)
}

func (s *soak) nextLimitJob(cards int) limitJob {
	return limitJob{name: fmt.Sprint("limit-", s.jobs.Add(1)), cards: cards, stay: time.Second + time.Duration(s.random.Int64N(int64(2*time.Second)))}
}

// whileKubeletSleeps keeps what the scheduler knows of the node as it is.
func (s *soak) whileKubeletSleeps(do func()) {
	testkit.Must(s.t, unix.Kill(s.Kubelet.PID(), unix.SIGSTOP))
	defer func() { testkit.Must(s.t, unix.Kill(s.Kubelet.PID(), unix.SIGCONT)) }()
	do()
}

// awaitVerdicts waits until the scheduler has bound or refused that many pods.
func (s *soak) awaitVerdicts(count int) {
	s.comesTrue(unstuck, func() error {
		list, err := s.Client.CoreV1().Pods(s.namespace).List(s.t.Context(), metav1.ListOptions{})
		if err != nil || len(slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return len(pod.Status.Conditions) == 0 })) < count {
			return cmp.Or(err, errors.New("a pod has not been tried"))
		}
		return nil
	})
}

// bindBothAtOnce favours the limit, which the kubelet allocates before it prepares any claim.
func (s *soak) bindBothAtOnce(all *sync.WaitGroup, lost *losses) {
	claim, limit := s.nextJob(4), s.nextLimitJob(len(s.hardware.nics))
	// The pod holds its cards only in the kubelet's checkpoint.
	limit.initOnly = true
	s.whileKubeletSleeps(func() {
		all.Go(func() { s.raceLimit(limit, lost) })
		s.awaitVerdicts(1)
		all.Go(func() { s.raceClaim(claim, lost) })
		s.awaitVerdicts(2)
	})
}

// bindLimitWithinTheLag has the limit's pod bound after the claim is prepared, and before allocatable shows that.
func (s *soak) bindLimitWithinTheLag(all *sync.WaitGroup, lost *losses) {
	claim, limit := s.nextJob(4), s.nextLimitJob(8)
	limit.forced = true
	all.Go(func() { s.raceClaim(claim, lost) })
	s.comesTrue(unstuck, func() error {
		specs, err := filepath.Glob(s.Options.CDIDir + "/*_claim_*")
		if len(specs) == 0 {
			return cmp.Or(err, errors.New("the claim is not prepared"))
		}
		return nil
	})
	s.whileKubeletSleeps(func() {
		all.Go(func() { s.raceLimit(limit, lost) })
		s.awaitVerdicts(2)
	})
}

// raceFreely creates two jobs of each kind at random moments.
func (s *soak) raceFreely(all *sync.WaitGroup, lost *losses, struck step) {
	moment := func() time.Duration { return time.Duration(s.random.Int64N(int64(raceSpread))) }
	after := func(delay time.Duration, run func()) {
		all.Go(func() {
			sleep(s.t.Context(), delay)
			run()
		})
	}
	for range 2 {
		claim, limit := s.nextJob(8), s.nextLimitJob([]int{1, 4, 8, 16, 32}[s.random.IntN(5)])
		limit.initOnly, limit.forced = s.random.IntN(5) == 0, s.random.IntN(3) == 0
		after(moment(), func() { s.raceClaim(claim, lost) })
		after(moment(), func() { s.raceLimit(limit, lost) })
	}
	if struck != nil {
		sleep(s.t.Context(), 2*moment())
		s.take(struck)
	}
}
