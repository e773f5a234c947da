package limits

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// pinning pins one node to each API, and lets a pod that wants the other wait until the label goes.
func (c cluster) pinning(t *testing.T, forClaims, forLimits *lab.Node) {
	c.Install(t, lab.DefaultValues(t), "apiByNodeLabel: true")
	sets, err := c.Client.AppsV1().DaemonSets(lab.DriverNamespace).List(t.Context(), metav1.ListOptions{})
	testkit.Must(t, err)
	if len(sets.Items) != 1 {
		t.Errorf("the chart has %d DaemonSets", len(sets.Items))
	}
	pin := func(n *lab.Node, mode api.Mode, pinned lab.Offer, other creator) {
		parallel(t, fmt.Sprint("to ", mode), func(t *testing.T) {
			n.WaitForOffer(t, idle)
			driver := n.WaitForDriver(t)
			pid := c.PID(t, driver, lab.DriverContainer)

			n.Label(t, api.ModeLabel, string(mode))
			n.WaitForOffer(t, pinned)
			n.WaitUntilHealthy(t, cards)
			pod := other(t, n, c.Namespace(t), "other", 4)
			c.WaitUnschedulable(t, pod)

			n.Label(t, api.ModeLabel, "")
			c.Cards(t, pod, 4)
			if now := c.PID(t, n.WaitForDriver(t), lab.DriverContainer); now != pid {
				t.Errorf("the plugin was process %d and is now %d", pid, now)
			}
		})
	}
	pin(forClaims, api.DRA, servingClaims, c.limitOn)
	pin(forLimits, api.DevicePlugin, servingLimits, c.claimOn)
}
