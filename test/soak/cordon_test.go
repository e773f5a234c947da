package soak_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// cordonCards takes half the cards out of service. The churn goes on asking for all of them.
func (s *soak) cordonCards(meanwhile func()) {
	var cards []string
	for _, nic := range s.pickCards(len(s.hardware.nics) / 2) {
		cards = append(cards, cardName(*nic))
	}
	withheld := func() error {
		list, err := s.Client.ResourceV1().ResourceSlices().List(s.t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		rest := layout{nodes: maps.Clone(s.hardware.now().nodes)}
		maps.DeleteFunc(rest.nodes, func(card, _ string) bool { return slices.Contains(cards, card) })
		return checkSlices(list.Items, rest)
	}
	s.Command(s.t, s.Kit.Fabricwire, slices.Concat([]string{"cordon", lab.NodeName, "--reason", "soak"}, cards)...)
	s.comesTrue(cordoned, withheld)
	earlier := s.settledClaims()
	stop := background(s.t, func(ctx context.Context) {
		for sleep(ctx, pollInterval) {
			if !s.holds(cordoned, checkNoNewHolder(s.claimStates(), earlier, cards)) {
				return
			}
		}
	})
	meanwhile()
	s.linger(6 * time.Second)
	s.comesTrue(cordoned, withheld)
	stop()
	s.Command(s.t, s.Kit.Fabricwire, "uncordon", lab.NodeName)
}

// claimStates returns the content of each prepared claim's file, by its name.
func (n *node) claimStates() map[string]string {
	states := map[string]string{}
	files, _ := filepath.Glob(n.pluginDir() + "/claims/*.json")
	for _, file := range files {
		content, _ := os.ReadFile(file)
		states[filepath.Base(file)] = string(content)
	}
	return states
}

// settledClaims is claimStates once any prepare that is under way has ended.
func (n *node) settledClaims() map[string]string {
	lock, err := os.Open(n.pluginDir() + "/serialize.lock")
	testkit.Must(n.t, err)
	defer lock.Close()
	n.WaitFor(n.t, "the ledger's lock", func() error { return unix.Flock(int(lock.Fd()), unix.LOCK_SH) })
	return n.claimStates()
}

func checkNoNewHolder(now, earlier map[string]string, cards []string) error {
	for file, state := range now {
		_, old := earlier[file]
		if i := slices.IndexFunc(cards, func(card string) bool { return strings.Contains(state, card) }); i >= 0 && !old {
			return fmt.Errorf("a new claim has %s: %s", cards[i], state)
		}
	}
	return nil
}
