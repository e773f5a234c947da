// Package metrics exports a node's devices, their traffic and the driver's calls
// to Prometheus.
package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Call measures one kind of call from the kubelet or the runtime.
type Call struct {
	duration prometheus.Histogram
	errors   prometheus.Counter
}

// The calls that are measured.
var (
	Prepare   = newCall("prepare", "prepare one claim")
	Unprepare = newCall("unprepare", "unprepare one claim")
	NRI       = newCall("nri", "answer the runtime about one new container")
)

// buckets have an edge at 2 s, after which a runtime stops waiting for NRI.
var buckets = []float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2, 5, 15}

func newCall(name, purpose string) Call {
	return Call{
		duration: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "fabricwire_" + name + "_duration_seconds", Help: "Time taken to " + purpose + ".", Buckets: buckets,
		}),
		errors: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "fabricwire_" + name + "_errors_total", Help: "Refusals and failures when asked to " + purpose + ".",
		}),
	}
}

// Observe records a call that began at start and ended with err.
func (c Call) Observe(start time.Time, err error) {
	c.duration.Observe(time.Since(start).Seconds())
	if err != nil {
		c.errors.Inc()
	}
}
