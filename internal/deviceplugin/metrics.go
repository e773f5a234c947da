package deviceplugin

import (
	"net/http"
	"slices"

	"github.com/fabricwire/fabricwire/internal/metrics"
)

// Metrics returns a handler that serves the plugin's Prometheus metrics.
func (p *Plugin) Metrics() http.Handler { return metrics.Handler(p.options.Host, p.measure) }

// measure knows holders by their running containers, and so only with NRI.
func (p *Plugin) measure() metrics.Node {
	now := p.inventory.Current()
	node := metrics.Node{Devices: p.rivals.Conflicts().Withhold(now.States), Holders: map[string][]metrics.Holder{}, Ready: p.Ready() == nil}
	if p.runtime == nil {
		return node
	}
	containers, connected := p.runtime.Running()
	node.NRIConnected = &connected
	for _, c := range containers {
		for _, name := range p.devicesOf(c, now.Host) {
			if holder := (metrics.Holder{Namespace: c.Namespace, Pod: c.PodName}); !slices.Contains(node.Holders[name], holder) {
				node.Holders[name] = append(node.Holders[name], holder)
			}
		}
	}
	return node
}
