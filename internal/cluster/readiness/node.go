// Package readiness judges whether a node's fabric is ready, and says why not.
// The controller and the status command both ask it, so they cannot disagree.
// It reduces each API object to the few facts that the judgement needs.
package readiness

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/cordon"
)

// Driver says under which names a cluster's plugins offer their devices.
type Driver struct {
	// Name is that of the DRA driver.
	Name string
	// Resources are those in a Node's status that count cards; see [api.Pool.Counted].
	Resources []string
	// Shares is how many of those each device counts for. Below 2 it is one.
	Shares int
	// ResourceShares takes the place of Shares for the resources that it has.
	ResourceShares map[string]int
}

// NodeSummary is what matters of a Node.
type NodeSummary struct {
	Name            string
	UID             types.UID
	ResourceVersion string
	// Expected is the label's value, if Labelled.
	Expected           string
	Labelled           bool
	InstanceType, Zone string
	// ModeLabel is that label's value, which counts only if the plugin follows it.
	ModeLabel api.Mode
	Taints    []corev1.Taint
	Cordons   cordon.Set
	// Condition is FabricReady. Its Type is empty if the node has none.
	Condition corev1.NodeCondition
	// Down says why the node itself is not Ready.
	Down string
	// Capacity and Allocatable are the kubelet's counts, in cards.
	Capacity, Allocatable int
	// ListsResource is true if the kubelet lists one of the driver's resources, as it does long after their plugin has gone.
	ListsResource bool
	// BeforeDeviceTaints is true for a Kubernetes that by default has none, so that faulty cards are in no slice.
	BeforeDeviceTaints bool
}

// NodeOf reduces a Node.
func (d Driver) NodeOf(node *corev1.Node) NodeSummary {
	n := NodeSummary{
		Name: node.Name, UID: node.UID, ResourceVersion: node.ResourceVersion,
		InstanceType: node.Labels[corev1.LabelInstanceTypeStable],
		Zone:         node.Labels[corev1.LabelTopologyZone],
		Cordons:      cordon.Of(node.Annotations),
		ModeLabel:    api.Mode(node.Labels[api.ModeLabel]),
		Taints:       node.Spec.Taints,
		Capacity:     d.cardsIn(node.Status.Capacity),
		Allocatable:  d.cardsIn(node.Status.Allocatable),
	}
	n.ListsResource = slices.ContainsFunc(d.Resources, func(name string) bool {
		_, listed := node.Status.Capacity[corev1.ResourceName(name)]
		return listed
	})
	if kubelet, err := version.ParseGeneric(node.Status.NodeInfo.KubeletVersion); err == nil {
		n.BeforeDeviceTaints = kubelet.LessThan(version.MajorMinor(1, 36))
	}
	n.Expected, n.Labelled = node.Labels[api.ExpectedLabel]
	for _, c := range node.Status.Conditions {
		switch {
		case c.Type == api.FabricReady:
			n.Condition = c
		case c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue:
			n.Down = quote(cmp.Or(c.Message, c.Reason, "no reason given"))
		}
	}
	return n
}

// SharesOf returns how many of a resource make one card.
func (d Driver) SharesOf(resource string) int {
	return max(cmp.Or(d.ResourceShares[resource], d.Shares), 1)
}

// cardsIn counts the cards behind the driver's resources in a list.
func (d Driver) cardsIn(list corev1.ResourceList) int {
	sum := 0
	for name, quantity := range list {
		if slices.Contains(d.Resources, string(name)) {
			sum += int(quantity.Value()) / d.SharesOf(string(name))
		}
	}
	return sum
}

// IsGate reports whether the taint is fabricwire's, with whatever value and effect.
func IsGate(taint corev1.Taint) bool { return taint.Key == api.GateTaint }

// Tainted reports whether the node is closed to work.
func (n NodeSummary) Tainted() bool { return slices.ContainsFunc(n.Taints, IsGate) }

// Retainted reports whether the controller closed the node after a loss.
func (n NodeSummary) Retainted() bool {
	return slices.ContainsFunc(n.Taints, func(t corev1.Taint) bool { return IsGate(t) && t.Value == api.GateLost })
}

// Gated reports whether the node is meant to have devices. The condition counts
// because it is all that is left of a start-up taint.
func (n NodeSummary) Gated() bool { return n.Labelled || n.Tainted() || n.Condition.Type != "" }
