package node

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/taintrule"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/node/pools"
)

// place fills in the State's cards, each in its pool, and sets the excluded ones apart.
//
// The host excludes cards too, but only from its next scan on, and knows nothing of those that it has lost.
func (s *State) place(in inputs, states []health.State) {
	s.Host.Devices = slices.Concat(s.Host.Devices, in.host.Excluded)
	s.pools = map[string]pools.Pool{}
	poolOf := func(d device.Device) pools.Pool {
		if _, known := s.pools[d.Name]; !known {
			s.pools[d.Name] = in.plan.PoolOf(d, in.labels, in.lastPool(d.Name))
		}
		return s.pools[d.Name]
	}
	for _, d := range s.Host.Devices {
		pool := poolOf(d)
		if slices.ContainsFunc(in.host.Excluded, func(e device.Device) bool { return e.Name == d.Name }) || in.cards.Excludes(d) {
			s.Excluded = append(s.Excluded, Device{State: health.State{Device: d}, Pool: pool.Pool, Holds: in.use.Limits[d.Name]})
		}
	}
	for _, state := range states {
		if s.Excludes(state.Name) || in.cards.Excludes(state.Device) {
			continue
		}
		d := Device{State: state, Pool: poolOf(state.Device).Pool, Conflict: in.conflicts.Reason(state.Device), Cordon: in.cordons.Reason(state.Name)}
		// A restarted kubelet fails a pod whose cards are not healthy.
		if len(in.use.Limits[state.Name]) == 0 {
			d.Undeliverable = in.delivery.Fault
		}
		s.Devices = append(s.Devices, d)
	}
	short := shortfall(s.Devices, in.labels)
	for i, d := range s.Devices {
		if d.Pool.AllCards {
			s.Devices[i].NoUnits = short
		}
	}
	s.terms = map[string]grant.Terms{}
	for name, pool := range s.pools {
		// A holder keeps the terms of the pool from which it has the card.
		for _, hold := range in.use.Limits[name] {
			if earlier, found := in.plan.Serving(hold.Resource); found {
				pool = earlier
			}
		}
		s.terms[name] = pool.Terms
	}
}

// lastPool names the pool in which a card was before, in this process or an earlier one of this boot, or is "".
func (in inputs) lastPool(card string) string {
	if pool, known := in.lastPools[card]; known {
		return pool.Name
	}
	if i := slices.IndexFunc(in.earlier, func(d device.Device) bool { return d.Name == card }); i >= 0 {
		return in.plan.PoolOf(in.earlier[i], in.labels, "").Name
	}
	return ""
}

// shortfall says that the node has fewer cards than its label promises, or is "". Nothing else tells of a
// card that has been missing since the boot, or that passes for a spare because its link has never been up.
func shortfall(devices []Device, labels map[string]string) string {
	cards := 0
	for _, d := range devices {
		if d.Type != device.Neuron {
			cards++
		}
	}
	// A label that makes no sense is the controller's to report.
	expected, _ := readiness.Driver{}.NodeOf(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: labels}}).Expectation()
	if cards >= expected {
		return ""
	}
	return fmt.Sprintf("the node has %d of the %d cards that its %s label promises; run `fabricwire doctor` on it", cards, expected, api.ExpectedLabel)
}

// withhold adds the administrator's reasons to keep a card from limits, which come before those of the APIs' turns.
func withhold(d Device, in inputs) Device {
	if rule := taintrule.Blame(in.rules, in.node, d.Name); rule != "" {
		d.NoLimits = rule + " taints it"
	}
	d.NoLimits = cmp.Or(d.OutOfService(), d.NoLimits)
	if d.NoLimits != "" || d.Pool.AllCards {
		d.Holds = in.use.Limits[d.Name]
	}
	return d
}

// strayCordons returns the names in cordons that are those of no card, served or not.
func strayCordons(in inputs, states []health.State) []string {
	var names []string
	for _, state := range states {
		names = append(names, state.Name)
	}
	return slices.DeleteFunc(in.cordons.Strays(names), func(name string) bool { return health.Has(in.host, name) })
}
