package soak_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/test/lab"
)

// node is the lab's node under one test: its ground truth, and the violations found so far.
type node struct {
	*lab.Lab
	t         *testing.T
	namespace string
	census    *census
	hardware  *hardware
	// outages are the times in which a fault had taken the plugin from the runtime.
	outages []span
	// audited are the holders that audit has seen, by container id.
	audited map[string]holder

	mu sync.Mutex
	// allotments are by pod and container name.
	allotments map[[2]string]allotment
	violations map[invariant]int
}

func newNode(t *testing.T, l *lab.Lab, h *hardware) *node {
	return &node{
		Lab: l, t: t, namespace: l.PrivilegedNamespace(t), census: startCensus(t), hardware: h,
		audited: map[string]holder{}, allotments: map[[2]string]allotment{}, violations: map[invariant]int{},
	}
}

// holds counts err, if there is one, as a violation. The test fails and goes on.
func (n *node) holds(rule invariant, err error) bool {
	n.t.Helper()
	if err == nil || n.t.Context().Err() != nil {
		return err == nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.violations[rule]++
	n.t.Errorf("%s VIOLATION of %q: %v", clock(time.Now()), rule, err)
	return false
}

// comesTrue is holds for what may take a while.
func (n *node) comesTrue(rule invariant, check func() error) bool {
	n.t.Helper()
	return n.holds(rule, eventually(n.t.Context(), check))
}

func (n *node) allot(pod, container string, a allotment) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.allotments[[2]string{pod, container}] = a
}

// holders leaves out the containers whose claims have not been read yet.
func (n *node) holders(containers []container) (found []holder) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, c := range containers {
		if a, known := n.allotments[[2]string{c.pod, c.name}]; known {
			found = append(found, holder{c, a})
		}
	}
	return found
}

// audit judges the containers that have started since the last audit.
func (n *node) audit() {
	n.t.Helper()
	all := n.holders(n.census.where(func(c container) bool { return c.namespace == n.namespace }))
	history := n.hardware.history()
	outages := slices.Concat(n.outages, timeOuts(n.Containerd.Log(), n.Options.NRITimeout))
	for _, h := range all {
		if _, done := n.audited[h.id]; done {
			continue
		}
		n.holds(ownDevices, checkDevices(h, history, outages))
		n.holds(limited, checkMemlock(h, outages))
		for _, other := range all {
			if other.alive.overlaps(h.alive) && n.audited[other.id].id != "" {
				n.holds(exclusive, checkExclusive(h, other, history))
			}
		}
		n.audited[h.id] = h
	}
}

func (n *node) pluginDir() string {
	return filepath.Join(n.Options.KubeletDir, "plugins", "fabricwire.io")
}

func (n *node) files() []string { return claimFiles(n.Options.CDIDir, n.pluginDir()) }

func (n *node) slicesMatch() error {
	list, err := n.Client.ResourceV1().ResourceSlices().List(n.t.Context(), metav1.ListOptions{})
	if err != nil {
		return err
	}
	return checkSlices(list.Items, n.hardware.now())
}

// withholds asks the plugin itself, since the slices may be those of the last process.
func (n *node) withholds(card, code string) error {
	url, err := n.pluginURL()
	if err != nil {
		return err
	}
	samples, err := scrape(url)
	if err == nil && samples[fmt.Sprintf(`fabricwire_device_unhealthy{device=%q,reason=%q,type="efa"}`, card, code)] != 1 {
		return fmt.Errorf("%s does not have the fault %s", card, code)
	}
	return err
}

// checkQuiet is for a node whose pods have all been deleted.
func (n *node) checkQuiet() {
	n.t.Helper()
	n.comesTrue(published, n.slicesMatch)
	n.comesTrue(tidy, func() error { return checkTidy(n.files(), "") })
	n.audit()
	for _, c := range n.census.where(func(c container) bool { return c.namespace == n.namespace && n.audited[c.id].id == "" }) {
		n.holds(ownDevices, fmt.Errorf("%v started with %v, and no allocation is known for it", c, c.nodes))
		n.audited[c.id] = holder{container: c}
	}
}
