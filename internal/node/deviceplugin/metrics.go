package deviceplugin

import (
	"net/http"
	"slices"

	"github.com/fabricwire/fabricwire/internal/node/metrics"
)

// Metrics returns a handler that serves the plugin's Prometheus metrics.
func (p *Plugin) Metrics() http.Handler { return p.agent.Metrics(p.Ready, p.holdingPods) }

// holdingPods knows holders by their running containers, and so only with NRI.
func (p *Plugin) holdingPods() map[string][]metrics.Holder {
	host, holders := p.agent.Inventory.Current().Host, map[string][]metrics.Holder{}
	containers, _ := p.agent.Running()
	for _, c := range containers {
		for _, name := range p.devicesOf(c, host) {
			if holder := (metrics.Holder{Namespace: c.Namespace, Pod: c.PodName}); !slices.Contains(holders[name], holder) {
				holders[name] = append(holders[name], holder)
			}
		}
	}
	return holders
}
