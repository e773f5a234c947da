package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Status is the part of `fabricwire status -o json` that tests read.
type Status struct {
	Nodes []NodeStatus
	Pod   struct{ Obstacles []Obstacle }
}

// NodeStatus is one node's row.
type NodeStatus struct {
	Name, State, Cause string
	Fix                string
	Published, Healthy int
}

// Obstacle keeps a pod off some nodes.
type Obstacle struct {
	Nodes []string
	Cause string
}

// Status runs `fabricwire status` with more flags.
func (l *Lab) Status(t T, flags ...string) (Status, error) {
	// It exits 1 for a node that is not ready, and for a pod that waits.
	out, failure := l.Try(t, "", l.Kit.Fabricwire, append([]string{"status", "--all", "-o", "json"}, flags...)...)
	var status Status
	if err := json.Unmarshal([]byte(out), &status); err != nil {
		return status, errors.Join(err, failure)
	}
	return status, nil
}

// CheckStatus returns an error unless status shows the node as Ready, with that many cards and all of them healthy.
func (n *Node) CheckStatus(t T, cards int) error {
	status, err := n.lab.Status(t)
	if err == nil && !slices.Contains(status.Nodes, NodeStatus{Name: n.Name, State: "Ready", Published: cards, Healthy: cards}) {
		err = fmt.Errorf("status shows %+v, want %s Ready with %d healthy cards", status.Nodes, n.Name, cards)
	}
	return err
}

// CheckFabricReady returns an error unless a node's condition FabricReady is true and counts that many healthy cards.
func CheckFabricReady(node *corev1.Node, cards int) error {
	for _, c := range node.Status.Conditions {
		if c.Type != "FabricReady" {
			continue
		}
		if c.Status != corev1.ConditionTrue || !strings.HasPrefix(c.Message, fmt.Sprint(cards, " healthy")) {
			return fmt.Errorf("FabricReady is %s, want %d healthy cards: %s: %s", c.Status, cards, c.Reason, c.Message)
		}
		return nil
	}
	return errors.New("the node has no condition FabricReady")
}

// WaitUntilHealthy waits until both status and the controller count that many healthy cards on the node.
// The controller judges only a node that has api.ExpectedLabel.
func (n *Node) WaitUntilHealthy(t T, cards int) {
	t.Helper()
	n.lab.WaitFor(t, "the controller to find "+n.Name+" ready", func() error { return CheckFabricReady(n.Object(t), cards) })
	n.lab.WaitFor(t, "status to find "+n.Name+" ready", func() error { return n.CheckStatus(t, cards) })
}
