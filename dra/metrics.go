package dra

import (
	"net/http"
	"slices"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node/metrics"
	"github.com/fabricwire/fabricwire/nri"
)

// Metrics returns a handler that serves the driver's Prometheus metrics.
func (d *Driver) Metrics() http.Handler { return d.agent.Metrics(d.Ready, d.holdingPods) }

func (d *Driver) holdingPods() map[string][]metrics.Holder {
	holders := map[string][]metrics.Holder{}
	for _, g := range d.grants() {
		pods := d.currentUsers(g)
		for _, h := range g.Holdings {
			// Admin access only watches, and leaves the device free.
			if h.Admin {
				continue
			}
			for _, pod := range pods {
				holders[h.Device] = append(holders[h.Device], metrics.Holder{Namespace: g.Namespace, Pod: pod.Name, Claim: g.Name})
			}
		}
	}
	return holders
}

// currentUsers leaves out the pods that a claim has outlived, if the runtime shows which.
func (d *Driver) currentUsers(g *grant.Grant) []grant.Pod {
	pods := d.usersOf(g)
	containers, _ := d.agent.Running()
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
