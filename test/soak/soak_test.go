package soak_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// stepsPerRound is how many steps pass between the times at which the node is emptied and must be quiet.
const stepsPerRound = 25

// soak injects faults into a churn.
type soak struct {
	*churn
	random *rand.Rand
	// injected counts the faults by name, of planned in all.
	injected      map[string]int
	done, planned int
	// current is the plugin as the last fault left it.
	current container
	// idle and after are the plugin's footprint around the last stretch, in which there were lastPods.
	idle, after footprint
	lastPods    int64
	tally       raceTally
}

func runSoak(t *testing.T, l *lab.Lab, h *hardware) {
	s := &soak{churn: newChurn(newNode(t, l, h), *seed), random: rand.New(rand.NewPCG(*seed, 0)), injected: map[string]int{}}
	first, last := plan(s.random, *faultCount)
	s.planned = len(slices.Concat(slices.Concat(first, last)...))
	defer s.summarize(time.Now())
	s.awaitPlugin(true)
	s.stretch(first)
	s.races(*raceCount)

	var err error
	s.idle, err = s.footprint()
	testkit.Must(t, err)
	before := s.lifecycles.Load()
	s.stretch(last)
	s.lastPods = s.lifecycles.Load() - before
	s.comesTrue(noLeak, func() error {
		if s.after, err = s.footprint(); err != nil {
			return err
		}
		return checkFootprint(s.idle, s.after)
	})
	s.awaitPlugin(false)
}

func (s *soak) stretch(steps []step) {
	for round := range slices.Chunk(steps, stepsPerRound) {
		stop := s.start()
		for _, step := range round {
			s.pace(len(step))
			s.take(step)
			s.audit()
		}
		stop()
		s.checkQuiet()
	}
}

// pace holds the next faults back until their share of the pods has come and gone.
func (s *soak) pace(faults int) {
	s.done += faults
	due := int64(*podCount * s.done / s.planned)
	for progress := true; progress && s.lifecycles.Load() < due; {
		before := s.lifecycles.Load()
		progress = s.comesTrue(unstuck, func() error {
			if s.lifecycles.Load() == before {
				return errors.New("no pod comes or goes")
			}
			return nil
		})
	}
}

// take injects a step's faults, and waits until the plugin has got over them.
func (s *soak) take(step step) {
	s.awaitPlugin(false)
	start, names := time.Now(), step[0].name
	s.injected[step[0].name]++
	step[0].inject(s, func() {
		s.nudge()
		for _, inner := range step[1:] {
			names += ", and meanwhile " + inner.name
			s.injected[inner.name]++
			inner.inject(s, func() {})
		}
	})
	ended := time.Now()
	s.awaitPlugin(step.has(restartsPlugin))
	if step.has(cutsNRI) {
		s.outages = append(s.outages, span{start, time.Now()})
	}
	s.comesTrue(published, s.slicesMatch)
	s.t.Logf("%s fault %d of %d, after %d pods: %s; lasted %.1f s, mended in %.1f s",
		clock(start), s.done, s.planned, s.lifecycles.Load(), names, ended.Sub(start).Seconds(), time.Since(ended).Seconds())
}

// awaitPlugin waits for a plugin that serves both the kubelet and the runtime.
func (s *soak) awaitPlugin(mayBeNew bool) {
	before := s.current
	s.comesTrue(recovers, func() (err error) {
		// A plugin whose directory is gone still serves for a moment.
		if _, err := os.Stat(s.Options.CDIDir); err != nil {
			return err
		}
		if s.current, err = s.plugin(); err != nil {
			return err
		}
		return s.pluginServes()
	})
	if s.current.id != before.id {
		keepLog(s.current)
		if !mayBeNew {
			s.holds(recovers, fmt.Errorf("%v has taken the place of %v", s.current, before))
		}
	}
}
