package agent

import (
	"net/http"

	"github.com/fabricwire/fabricwire/internal/node/metrics"
)

// Metrics serves a plugin's Prometheus metrics. holders gives the pods that use each device, by its name.
func (a *Agent) Metrics(ready func() error, holders func() map[string][]metrics.Holder) http.Handler {
	return metrics.Handler(a.config.Host, func() metrics.Node {
		node := metrics.Node{Devices: a.Rivals.Conflicts().Withhold(a.Inventory.Current().States), Holders: holders(), Ready: ready() == nil}
		if a.runtime != nil {
			node.NRIConnected = new(a.runtime.Err() == nil)
		}
		return node
	})
}
