package readiness

import (
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/host/instancetype"
)

// Expectation is the least number of healthy devices that make the node ready, as far as its labels tell.
func (n NodeSummary) Expectation() (int, error) {
	switch {
	case !n.Labelled:
		return 1, nil
	case !n.expectsMax():
		count, err := strconv.Atoi(n.Expected)
		if err != nil || count < 0 {
			return 0, fmt.Errorf("the label %s is %q, which is neither a number nor max", api.ExpectedLabel, n.Expected)
		}
		return count, nil
	case n.InstanceType == "":
		return 0, fmt.Errorf("the label %s is max, but the node has no label %s", api.ExpectedLabel, corev1.LabelInstanceTypeStable)
	}
	count, _ := instancetype.MaxEFA(n.InstanceType)
	return max(count, 1), nil
}

func (n NodeSummary) expectsMax() bool { return strings.EqualFold(n.Expected, "max") }

// expectsAllAttached is true where max has no figure, and so stands for every card on the node's bus.
func (n NodeSummary) expectsAllAttached() bool {
	_, known := instancetype.MaxEFA(n.InstanceType)
	return n.expectsMax() && !known
}

// attached counts the cards on the node's bus, whether they work or not. A faulty one is a tainted entry in a
// slice and part of the kubelet's capacity. It is an error if the node has cards and shows faults in neither way.
func attached(node NodeSummary, cards count, mode api.Mode) (int, error) {
	switch {
	case mode != api.DRA && node.Capacity > 0:
		return max(cards.published-cards.unseen, node.Capacity), nil
	case node.BeforeDeviceTaints && cards.published > 0:
		return 0, fmt.Errorf("the label %s is max, but no EFA count is known for instance type %s, and before Kubernetes 1.36 "+
			"only a node that serves limits shows how many cards it has", api.ExpectedLabel, node.InstanceType)
	}
	return max(cards.published, 1), nil
}
