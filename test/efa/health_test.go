package efa_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/vm"
)

// keepAliveFault is in the reason for a card that was found by its keep-alives, and not by the kernel's 30 s time-out.
const keepAliveFault = "sends no keep-alives"

func (g guest) listHung(t *testing.T) {
	g.EFAs[1].Hang()
	// The answer to list's command then comes before the driver gives up on it.
	out := g.Shell(t, "fabricwire list > /tmp/list 2>&1 & until grep -q uverbs0 /tmp/list; do sleep 0.2; done; sleep 0.2; cat /tmp/list")
	g.EFAs[1].Resume()
	if wantText(t, out, keepAliveFault); strings.Count(out, "active") != 1 {
		t.Errorf("want one active card in:\n%s", out)
	}
	g.wantCured(t)
}

// hungCard hangs a card that nothing uses, and then follows the advice of status.
func (c cluster) hungCard(t *testing.T, node *vm.Node, card *vm.EFA) {
	c.waitForBothCards(t, node)
	start := time.Now()
	card.Hang()
	defer card.Resume()
	for c.offers(t, node, card) {
		if time.Since(start) > c.Options.Timeout {
			t.Fatal("the card stays on offer")
		}
		time.Sleep(100 * time.Millisecond)
	}
	t.Logf("withheld from claims after %.1f s", time.Since(start).Seconds())
	wantText(t, c.Node(t, node.Name).DriverLog(t), keepAliveFault)
	c.Node(t, node.Name).WaitForOffer(t, lab.Offer{Claims: 1, Limits: 1})

	var fix string
	c.WaitFor(t, "status to name the card", func() error {
		status, err := c.Status(t)
		for _, row := range status.Nodes {
			if fix = row.Fix; row.Name == node.Name && strings.Contains(row.Cause, card.Name()) {
				return nil
			}
		}
		return fmt.Errorf("it shows %+v, %w", status.Nodes, err)
	})
	node.Shell(t, firstCommand(t, fix))
	c.waitForBothCards(t, node)
}

func (c cluster) offers(t *testing.T, node *vm.Node, card *vm.EFA) bool {
	for _, d := range c.Node(t, node.Name).Devices(t) {
		if d.Name == card.Name() {
			return len(d.Taints) == 0
		}
	}
	return false
}

// starve leaves the plugin 2 ms in each second, beside processes that use all the rest.
const starve = `limit=/sys/fs/cgroup$(cut -d: -f3 /proc/$plugin/cgroup)/cpu.max
echo 2000 1000000 > $limit
for i in 1 2 3 4; do timeout 60 sh -c 'while :; do :; done' & done; wait
echo max > $limit`

// noFalseAlarm pauses one guest and starves the other. One card of each has stopped its keep-alives and still works.
func (c cluster) noFalseAlarm(t *testing.T) {
	for _, node := range c.nodes {
		c.waitForBothCards(t, node)
	}
	before := c.versions(t)
	for _, node := range c.nodes {
		node.EFAs[1].KeepAliveEvery(0)
		defer node.EFAs[1].KeepAliveEvery(time.Second)
	}
	paused, starved := c.nodes[0], c.nodes[1]
	script := "plugin=" + pluginPID(t, starved) + "\n" + starve
	fed := make(chan error, 1)
	go func() {
		_, err := starved.Try(t, script)
		fed <- err
	}()
	// The first pause outlasts the driver's time-out. Between the others the plugin can read, and finds no new keep-alive.
	for _, seconds := range []int{35, 4, 4, 4, 4, 4, 4} {
		resume := paused.Pause(t)
		time.Sleep(time.Duration(seconds) * time.Second)
		resume()
		time.Sleep(300 * time.Millisecond)
	}
	testkit.Must(t, <-fed)
	// A verdict would be published by the time that a hung card's is.
	time.Sleep(15 * time.Second)
	if diff := cmp.Diff(before, c.versions(t)); diff != "" {
		t.Errorf("-before +after:\n%s", diff)
	}
}

// versions changes whenever a slice does, even for a moment, and whenever a plugin restarts.
func (c cluster) versions(t *testing.T) (all []string) {
	list, err := c.Client.ResourceV1().ResourceSlices().List(t.Context(), metav1.ListOptions{})
	testkit.Must(t, err)
	for _, slice := range list.Items {
		all = append(all, slice.Name+" "+slice.ResourceVersion)
	}
	for _, node := range c.nodes {
		all = append(all, node.Name+" runs process "+pluginPID(t, node))
	}
	slices.Sort(all)
	return all
}
