package node

import (
	"context"
	"net/http"
	"time"

	"github.com/fabricwire/fabricwire/internal/node/metrics"
)

// holdersTimeout is well within Prometheus's default of 10 s for a scrape.
const holdersTimeout = 3 * time.Second

// Metrics returns a handler that serves the plugin's Prometheus metrics. A card that is only kept from one API is healthy.
// Only a trusted request learns the holders' names.
func (p *Plugin) Metrics(trusted func(*http.Request) bool) http.Handler {
	return metrics.Handler(p.env.Host, func() metrics.Reading {
		reading := metrics.Reading{
			Pools: map[string]string{}, Cordons: map[string]string{}, Holders: map[string][]metrics.Holder{}, Ready: p.Ready() == nil,
		}
		for _, d := range p.env.State().Devices {
			reading.Devices = append(reading.Devices, d.Condition())
			reading.Pools[d.Name], reading.Cordons[d.Name] = d.Pool.Name, d.Cordon
		}
		ctx, cancel := context.WithTimeout(p.supporting.ctx, holdersTimeout)
		defer cancel()
		for _, holder := range p.holders(ctx) {
			pod := metrics.Holder{Namespace: holder.Namespace, Pod: holder.Pod.Name, Claim: holder.Claim}
			for _, h := range holder.Holdings {
				// Admin access only watches, and leaves the device free.
				if !h.Admin {
					reading.Holders[h.Device] = append(reading.Holders[h.Device], pod)
				}
			}
		}
		if p.env.NRISocket != "" {
			reading.NRIConnected = new(p.env.Runtime.Err() == nil)
		}
		return reading
	}, trusted)
}
