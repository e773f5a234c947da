package metrics

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/slow"
	"github.com/fabricwire/fabricwire/internal/node/health"
)

// readTimeout is well within Prometheus's default of 10 s for a scrape.
const readTimeout = 3 * time.Second

// Reading is the driver's state at one moment.
type Reading struct {
	Devices []health.State
	// Pools has the name of each device's pool, and Cordons the reason of each that is cordoned.
	Pools, Cordons map[string]string
	// Holders are by device name. A device with none is free.
	Holders map[string][]Holder
	Ready   bool
	// NRIConnected is nil if the driver runs without NRI.
	NRIConnected *bool
}

// Holder is a pod that uses a device. Claim is empty for a resource limit.
type Holder struct{ Namespace, Pod, Claim string }

var (
	readyDesc   = prometheus.NewDesc("fabricwire_ready", "1 if the kubelet is connected and devices are published.", nil, nil)
	nriDesc     = prometheus.NewDesc("fabricwire_nri_connected", "1 if the NRI plugin is connected to the container runtime; absent without NRI.", nil, nil)
	namedDesc   = prometheus.NewDesc("fabricwire_holders_named", "1 if this scrape bore the token. Without it, the labels that name a pod or claim are empty.", nil, nil)
	devicesDesc = prometheus.NewDesc("fabricwire_devices", "Devices by state: unhealthy, cordoned, allocated or free. A device counts in the first that applies.", []string{"type", "state"}, nil)
	infoDesc    = prometheus.NewDesc("fabricwire_device_info", "1 for each device, with its names, place and pool.", []string{"device", "type", "ib_name", "pci_address", "pcie_root", "pool"}, nil)
	faultDesc   = prometheus.NewDesc("fabricwire_device_unhealthy", "1 for a device that is kept from new claims, with the code of its fault.", []string{"device", "type", "reason"}, nil)
	cordonDesc  = prometheus.NewDesc("fabricwire_device_cordoned", "1 for a device that is cordoned, with the reason that was given.", []string{"device", "type", "reason"}, nil)
	linkDesc    = prometheus.NewDesc("fabricwire_device_degraded", "1 for a device whose link is up but degraded, whether or not it is withheld.", []string{"device", "type"}, nil)
	holderDesc  = prometheus.NewDesc("fabricwire_device_holder", "1 for each pod that holds a device, admin access apart.", slices.Concat(deviceLabels, []string{"claim"}), nil)
	stalledDesc = prometheus.NewDesc("fabricwire_device_counters_stalled", "1 if the device's counters did not come within "+readTimeout.String()+".", []string{"device", "type"}, nil)
	rateDesc    = prometheus.NewDesc("fabricwire_port_rate_bytes_per_second", "The port's link rate.", []string{"device", "type", "port"}, nil)
)

// CounterSource reads a device's counters; [device.Host] is one.
type CounterSource interface {
	Counters(d device.Device, want func(name string) bool) []device.Counter
}

// Handler serves the metrics of the node that state describes. Only a trusted request learns the holders' names.
func Handler(counters CounterSource, state func() Reading, trusted func(*http.Request) bool) http.Handler {
	reads := new(slow.Reads[[]device.Counter])
	// Each has its own limit on requests in flight, so that strangers cannot use up the trusted scraper's.
	named := page(&collector{state: state, source: counters, reads: reads, names: true})
	anonymous := page(&collector{state: state, source: counters, reads: reads})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if trusted(r) {
			named.ServeHTTP(w, r)
		} else {
			anonymous.ServeHTTP(w, r)
		}
	})
}

func page(node *collector) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(node, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	for _, call := range []Call{Prepare, Unprepare, NRI} {
		registry.MustRegister(call.duration, call.errors)
	}
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 8})
}

type collector struct {
	state  func() Reading
	source CounterSource
	reads  *slow.Reads[[]device.Counter]
	// names is true if the page may name holders.
	names bool
}

func (*collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{readyDesc, nriDesc, namedDesc, devicesDesc, infoDesc, faultDesc, cordonDesc, linkDesc, holderDesc, stalledDesc, rateDesc} {
		out <- desc
	}
	for _, counter := range counterMetrics {
		out <- counter.desc
	}
}

// sink takes a scrape's samples.
type sink chan<- prometheus.Metric

func (s sink) add(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
	for i, label := range labels {
		// The kernel allows any bytes in a verbs name.
		labels[i] = strings.ToValidUTF8(label, "\ufffd")
	}
	s <- prometheus.MustNewConstMetric(desc, kind, value, labels...)
}

func (s sink) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	s.add(desc, prometheus.GaugeValue, value, labels...)
}

func (s sink) flag(desc *prometheus.Desc, set bool, labels ...string) {
	value := 0.0
	if set {
		value = 1
	}
	s.gauge(desc, value, labels...)
}

func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	out, node := sink(metrics), c.state()
	readings := map[string]*slow.Read[[]device.Counter]{}
	for _, d := range node.Devices {
		if d.SysPath != "" {
			readings[d.Name] = c.reads.Start(d.Name, func() []device.Counter {
				return c.source.Counters(d.Device, func(name string) bool { return counterMetrics[name].desc != nil })
			})
		}
	}
	out.flag(readyDesc, node.Ready)
	if node.NRIConnected != nil {
		out.flag(nriDesc, *node.NRIConnected)
	}
	out.flag(namedDesc, c.names)
	out.totals(node)
	for _, d := range node.Devices {
		holders := node.Holders[d.Name]
		if !c.names && len(holders) > 0 {
			holders = []Holder{{}}
		}
		out.device(d, node, holders)
		if r := readings[d.Name]; r != nil {
			counters, done := r.Within(readTimeout)
			out.flag(stalledDesc, !done, d.Name, string(d.Type))
			if done {
				out.counters(d.Device, holders, counters)
			}
		}
	}
}

func (s sink) totals(node Reading) {
	type tally struct{ free, allocated, cordoned, unhealthy float64 }
	byType := map[device.Type]tally{}
	for _, d := range node.Devices {
		t := byType[d.Type]
		switch {
		case !d.Healthy():
			t.unhealthy++
		case node.Cordons[d.Name] != "":
			t.cordoned++
		case len(node.Holders[d.Name]) > 0:
			t.allocated++
		default:
			t.free++
		}
		byType[d.Type] = t
	}
	for kind, t := range byType {
		s.gauge(devicesDesc, t.free, string(kind), "free")
		s.gauge(devicesDesc, t.allocated, string(kind), "allocated")
		s.gauge(devicesDesc, t.cordoned, string(kind), "cordoned")
		s.gauge(devicesDesc, t.unhealthy, string(kind), "unhealthy")
	}
}

func (s sink) device(d health.State, node Reading, holders []Holder) {
	kind := string(d.Type)
	s.gauge(infoDesc, 1, d.Name, kind, d.IBName, d.Address, d.Root, node.Pools[d.Name])
	if !d.Healthy() {
		s.gauge(faultDesc, 1, d.Name, kind, d.Code)
	}
	if reason := node.Cordons[d.Name]; reason != "" {
		s.gauge(cordonDesc, 1, d.Name, kind, reason)
	}
	if d.Degraded != "" {
		s.gauge(linkDesc, 1, d.Name, kind)
	}
	for i, h := range holders {
		if slices.Index(holders, h) == i {
			s.gauge(holderDesc, 1, d.Name, kind, h.Namespace, h.Pod, h.Claim)
		}
	}
	for _, port := range d.Ports {
		if port.RateGbps > 0 {
			s.gauge(rateDesc, port.RateGbps*1e9/8, d.Name, kind, strconv.Itoa(port.Number))
		}
	}
}

// counters names a holder only if there is just one: the card cannot tell whose
// bytes it counts, and a series for each sharer would count them twice.
func (s sink) counters(d device.Device, holders []Holder, counters []device.Counter) {
	var owner Holder
	if len(holders) > 0 && !slices.ContainsFunc(holders, func(h Holder) bool { return h.Namespace != holders[0].Namespace || h.Pod != holders[0].Pod }) {
		owner = holders[0]
	}
	type series struct {
		desc *prometheus.Desc
		port int
	}
	seen := map[series]bool{}
	for _, counter := range counters {
		metric := counterMetrics[counter.Name]
		// Drivers differ in whether they keep a counter with the port, the device or both.
		key, labels := series{desc: metric.desc}, []string{d.Name, string(d.Type), owner.Namespace, owner.Pod}
		if metric.perPort {
			key.port = cmp.Or(counter.Port, 1)
			labels = append(labels, strconv.Itoa(key.port))
		}
		if !seen[key] {
			seen[key] = true
			s.add(metric.desc, prometheus.CounterValue, float64(counter.Value)*metric.scale, labels...)
		}
	}
}
