// Package limits tests that pods with a resource limit get from a default install all that Kubernetes gives any
// extended resource, on several nodes that also serve claims.
package limits

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/test/lab"
)

const (
	machine = "p5.48xlarge"
	// cards is the number of the machine's EFAs.
	cards = 32
)

var (
	options = lab.KubernetesFlag()

	idle          = lab.Offer{Claims: cards, Limits: cards}
	servingClaims = lab.Offer{Claims: cards}
	servingLimits = lab.Offer{Limits: cards}
)

type cluster struct{ *lab.Lab }

func TestLimits(t *testing.T) {
	lab.Run(t, options(t), func(t *testing.T, l *lab.Lab) {
		c := cluster{l}
		for _, name := range []string{"second", "third", "fourth"} {
			l.AddNode(t, name, machine)
		}
		p5 := l.Nodes()
		bare := l.AddNode(t, "bare", "")
		for _, n := range p5 {
			n.Label(t, api.ExpectedLabel, fmt.Sprint(cards))
		}
		l.Install(t, lab.DefaultValues(t))
		for _, n := range p5 {
			n.WaitForOffer(t, idle)
		}

		t.Run("a pod that asks for 32 finds the free node", func(t *testing.T) { c.placement(t, p5[0], p5[1], p5[2], p5[3]) })
		t.Run("each on a node of its own", func(t *testing.T) {
			parallel(t, "with GPUs", func(t *testing.T) {
				t.Run("from DRA", c.withGPUs)
				t.Run("in whole groups", func(t *testing.T) { c.wholeGroups(t, p5[0]) })
			})
			parallel(t, "among limits", func(t *testing.T) {
				t.Run("preemption", func(t *testing.T) { c.preemption(t, p5[1]) })
				t.Run("nodeName is served", func(t *testing.T) { c.nodeNameIsServed(t, p5[1]) })
				t.Run("quota counts a limit", func(t *testing.T) { c.quotaCountsLimit(t, p5[1]) })
			})
			parallel(t, "among claims", func(t *testing.T) {
				p5[2].WaitForOffer(t, idle)
				t.Run("nodeName fails", func(t *testing.T) { c.nodeNameFailsBesideClaim(t, p5[2]) })
				t.Run("quota counts no claim", func(t *testing.T) { c.quotaCountsNoClaim(t, p5[2]) })
			})
			parallel(t, "from claims to limits and back", func(t *testing.T) { c.turns(t, p5[3]) })
			parallel(t, "nodeName fails without cards", func(t *testing.T) { c.nodeNameFailsWithoutCards(t, bare) })
		})
		t.Run("a card fails", func(t *testing.T) {
			parallel(t, "under a limit", func(t *testing.T) { c.heldCardDies(t, p5[1], c.limitOn, servingLimits, lab.Offer{Limits: cards - 1}) })
			parallel(t, "under a claim", func(t *testing.T) { c.heldCardDies(t, p5[2], c.claimOn, servingClaims, lab.Offer{Claims: cards - 1}) })
			parallel(t, "and the plugin is replaced", func(t *testing.T) { c.vanishedCard(t, p5[3]) })
		})
		if lab.Full() {
			t.Run("shares are lowered", func(t *testing.T) { c.lowerShares(t, p5[0]) })
		}
		t.Run("a label pins a node", func(t *testing.T) { c.pinning(t, p5[0], p5[1]) })
	})
}

func parallel(t *testing.T, name string, body func(t *testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		body(t)
	})
}

// creator is limitOn or claimOn.
type creator func(t *testing.T, n *lab.Node, namespace, name string, count int64) *corev1.Pod

// limitOn creates a pod that asks the scheduler for count EFAs of one node as a limit.
func (c cluster) limitOn(t *testing.T, n *lab.Node, namespace, name string, count int64) *corev1.Pod {
	t.Helper()
	pod := n.Select(lab.LimitPod(namespace, name, count))
	c.Create(t, pod)
	return pod
}

// claimOn is limitOn for a claim.
func (c cluster) claimOn(t *testing.T, n *lab.Node, namespace, name string, count int64) *corev1.Pod {
	t.Helper()
	pod := n.Select(lab.Pod(namespace, name, name))
	c.Create(t, lab.Claim(namespace, name, lab.Request("efa", lab.EFAClass, count)), pod)
	return pod
}
