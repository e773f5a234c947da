package dra

import (
	"net/http"
	"slices"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/metrics"
	"github.com/fabricwire/fabricwire/nri"
)

// Metrics returns a handler that serves the driver's Prometheus metrics.
func (d *Driver) Metrics() http.Handler { return metrics.Handler(d.options.Host, d.measure) }

func (d *Driver) measure() metrics.Node {
	node := metrics.Node{Devices: d.rivals.Conflicts().Withhold(d.inventory.Current().States), Holders: map[string][]metrics.Holder{}, Ready: d.Ready() == nil}
	if d.runtime != nil {
		node.NRIConnected = new(d.runtime.Err() == nil)
	}
	for _, g := range d.grants() {
		pods := d.currentUsers(g)
		for _, h := range g.Holdings {
			// Admin access only watches, and leaves the device free.
			if h.Admin {
				continue
			}
			for _, pod := range pods {
				node.Holders[h.Device] = append(node.Holders[h.Device], metrics.Holder{Namespace: g.Namespace, Pod: pod.Name, Claim: g.Name})
			}
		}
	}
	return node
}

// currentUsers leaves out the pods that a claim has outlived, if the runtime shows which.
func (d *Driver) currentUsers(g *grant.Grant) []grant.Pod {
	pods := d.usersOf(g)
	containers, _ := d.running()
	running := slices.DeleteFunc(slices.Clone(pods), func(pod grant.Pod) bool {
		return !slices.ContainsFunc(containers, func(c nri.Container) bool { return c.PodUID == pod.UID })
	})
	switch {
	case len(running) > 0:
		return running
	case len(pods) > 0:
		return pods
	}
	return []grant.Pod{{}} // held, by a pod that is not known
}
