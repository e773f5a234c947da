package controller

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
)

// budget is the cap on nodes that are tainted again. It counts the taints that
// the cluster has, so it holds across restarts and changes of leader.
type budget struct {
	max   intstr.IntOrString
	gated int
	// taken are the nodes that have the taint or are about to get it.
	taken map[string]bool
}

func newBudget(limit intstr.IntOrString) budget { return budget{max: limit, taken: map[string]bool{}} }

func (b *budget) observe(before, after *readiness.NodeSummary) {
	if before != nil && before.Gated() {
		b.gated--
	}
	if after != nil && after.Gated() {
		b.gated++
	}
	switch {
	case after == nil:
		delete(b.taken, before.Name)
	case after.Retainted():
		b.taken[after.Name] = true
	case !after.Gated(), before != nil && before.Retainted():
		delete(b.taken, after.Name)
	}
}

// reserve takes a place for the node if one is free. A percentage rounds up.
func (b *budget) reserve(node string) (limit int, allowed bool) {
	limit, _ = intstr.GetScaledValueFromIntOrPercent(&b.max, b.gated, true) // checked by ParseMax
	if len(b.taken) < limit {
		b.taken[node] = true
	}
	return limit, b.taken[node]
}

// ParseMax reads Options.RetaintMax.
func ParseMax(s string) (intstr.IntOrString, error) {
	value := intstr.Parse(s)
	n, err := intstr.GetScaledValueFromIntOrPercent(&value, 100, true)
	if err != nil || n < 1 || value.Type == intstr.String && n > 100 {
		return value, fmt.Errorf("%q is neither a number of nodes from 1 nor a percentage from 1%% to 100%%", s)
	}
	return value, nil
}
