package soak_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/probe"
)

// layout is the hardware between two changes. A change takes time, during which both its layouts hold.
type layout struct {
	span
	// nodes are by device name, for the cards that are present.
	nodes map[string]string
}

// gives reports whether nodes are exactly those of the cards.
func (l layout) gives(cards, nodes []string) bool {
	var want []string
	for _, card := range cards {
		want = append(want, l.nodes[card])
	}
	slices.Sort(want)
	return slices.Equal(want, nodes)
}

// hardware changes the simulated machine, and remembers what it was at any time.
type hardware struct {
	nics []simulate.NIC

	mu      sync.Mutex
	layouts []layout
}

func newHardware(t *testing.T, machine string) *hardware {
	m, err := simulate.Lookup(machine)
	testkit.Must(t, err)
	first := layout{nodes: map[string]string{}}
	for _, nic := range m.NICs {
		first.nodes[cardName(nic)] = nodeOf(t, nic)
	}
	return &hardware{nics: m.NICs, layouts: []layout{first}}
}

func cardName(nic simulate.NIC) string {
	return "pci-" + strings.NewReplacer(":", "-", ".", "-").Replace(nic.Address)
}

func nodeOf(t *testing.T, nic simulate.NIC) string {
	node, err := probe.Examine(fmt.Sprint("/dev/infiniband/uverbs", nic.Verbs))
	testkit.Must(t, err)
	return nodeName(node.Path, node.Major, node.Minor)
}

func (h *hardware) history() []layout {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.layouts)
}

func (h *hardware) now() layout {
	history := h.history()
	return history[len(history)-1]
}

func (h *hardware) remove(t *testing.T, nic *simulate.NIC) { h.fail(t, nic, simulate.Remove) }

// fail takes a card out of the layout, whether it goes or only dies.
func (h *hardware) fail(t *testing.T, nic *simulate.NIC, how func(root string, nic simulate.NIC) error) {
	h.change(func(nodes map[string]string) {
		testkit.Must(t, how(lab.HardwareRoot, *nic))
		delete(nodes, cardName(*nic))
	})
}

func (h *hardware) add(t *testing.T, nic *simulate.NIC) {
	h.change(func(nodes map[string]string) {
		testkit.Must(t, simulate.Add(lab.HardwareRoot, *nic))
		nodes[cardName(*nic)] = nodeOf(t, *nic)
	})
}

func (h *hardware) change(apply func(nodes map[string]string)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	last := &h.layouts[len(h.layouts)-1]
	next := layout{span{from: time.Now()}, maps.Clone(last.nodes)}
	apply(next.nodes)
	last.until = time.Now()
	h.layouts = append(h.layouts, next)
}
