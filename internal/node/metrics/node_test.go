package metrics

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/simulate"
)

// nodeOf returns a simulated machine in which the files with these base names hold these values.
func nodeOf(t testing.TB, name string, values map[string]string) (*device.Host, Reading) {
	t.Helper()
	machine, err := simulate.Lookup(name)
	if err != nil {
		t.Fatal(err)
	}
	files := machine.FS()
	for name := range files {
		if value, ok := values[name[strings.LastIndex(name, "/")+1:]]; ok {
			files[name] = &fstest.MapFile{Data: []byte(value)}
		}
	}
	host := device.FromFS(files)
	snapshot, err := host.Scan()
	if err != nil {
		t.Fatal(err)
	}
	states, _ := (&health.Tracker{}).Observe(snapshot, time.Now())
	return host, Reading{Devices: states, Ready: true}
}

func scraper(source CounterSource, node Reading) func() string {
	return scraperIf(true, source, node)
}

func scraperIf(trusted bool, source CounterSource, node Reading) func() string {
	handler := Handler(source, func() Reading { return node }, func(*http.Request) bool { return trusted })
	return func() string {
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		return response.Body.String()
	}
}

func wantLines(t *testing.T, page string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !strings.Contains(page, "\nfabricwire_"+line+"\n") {
			t.Errorf("the page lacks %s", line)
		}
	}
	if t.Failed() {
		t.Log(page)
	}
}

func TestCountersNameTheirOneHolder(t *testing.T) {
	host, node := nodeOf(t, "p4d.24xlarge", map[string]string{"tx_bytes": "1000", "no_completion_cmds": "2"})
	node.Holders = map[string][]Holder{
		"pci-0000-10-1b-0": {{"ml", "a", "c"}, {"ml", "a", "c"}, {"ml", "a", "other"}},
		"pci-0000-20-1b-0": {{"ml", "a", "c"}, {"ml", "b", "c"}},
	}
	node.Devices[3].Code, node.Devices[3].IBName = health.Flapping, "a\"\xff"
	wantLines(t, scraper(host, node)(),
		`port_transmit_bytes_total{device="pci-0000-10-1b-0",holder_namespace="ml",holder_pod="a",port="1",type="efa"} 1000`,
		`device_lost_commands_total{device="pci-0000-10-1b-0",holder_namespace="ml",holder_pod="a",type="efa"} 2`,
		`port_transmit_bytes_total{device="pci-0000-20-1b-0",holder_namespace="",holder_pod="",port="1",type="efa"} 1000`,
		`device_holder{claim="c",device="pci-0000-20-1b-0",holder_namespace="ml",holder_pod="b",type="efa"} 1`,
		`devices{state="allocated",type="efa"} 2`, `devices{state="free",type="efa"} 1`, `devices{state="unhealthy",type="efa"} 1`,
		`device_unhealthy{device="pci-0000-a0-1b-0",reason="device-flapping",type="efa"} 1`,
		`port_rate_bytes_per_second{device="pci-0000-10-1b-0",port="1",type="efa"} 1.25e+10`,
		"ready 1", "holders_named 1")
}

func TestAStrangerGetsTheFiguresAndNoName(t *testing.T) {
	_, node := nodeOf(t, "p4d.24xlarge", nil)
	node.Holders = map[string][]Holder{
		"pci-0000-10-1b-0": {{"tenant-ns", "tenant-a", "tenant-claim"}},
		"pci-0000-20-1b-0": {{"tenant-ns", "tenant-a", ""}, {"tenant-ns", "tenant-b", ""}},
	}
	page := scraperIf(false, everyCounter{}, node)()
	if strings.Contains(page, "tenant") {
		t.Error("the page names a holder")
	}
	wantLines(t, page, "holders_named 0", `devices{state="allocated",type="efa"} 2`,
		`device_holder{claim="",device="pci-0000-20-1b-0",holder_namespace="",holder_pod="",type="efa"} 1`,
		`port_transmit_bytes_total{device="pci-0000-10-1b-0",holder_namespace="",holder_pod="",port="1",type="efa"} 0`)
}

func TestInfiniBandCountsWordsAndMayLackCounters(t *testing.T) {
	page := scraper(nodeOf(t, "roce", map[string]string{"port_xmit_data": "250", "link_downed": "N/A (no PMA)"}))()
	wantLines(t, page, `port_transmit_bytes_total{device="pci-0000-af-00-0",holder_namespace="",holder_pod="",port="2",type="roce"} 1000`)
	if strings.Contains(page, "link_downs") {
		t.Error("a counter that the card lacks was exported")
	}
}

// hanging blocks the reads of one device until released.
type hanging struct {
	CounterSource
	device  string
	reads   atomic.Int32
	release chan struct{}
}

func (h *hanging) Counters(d device.Device, want func(string) bool) []device.Counter {
	if d.Name == h.device {
		h.reads.Add(1)
		<-h.release
	}
	return h.CounterSource.Counters(d, want)
}

func TestAHungCardHoldsUpNeitherTheScrapeNorOtherCards(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, node := nodeOf(t, "p4d.24xlarge", nil)
		source := &hanging{CounterSource: host, device: "pci-0000-10-1b-0", release: make(chan struct{})}
		scrape := scraper(source, node)
		for range 3 {
			wantLines(t, scrape(), `device_counters_stalled{device="pci-0000-10-1b-0",type="efa"} 1`,
				`port_receive_bytes_total{device="pci-0000-20-1b-0",holder_namespace="",holder_pod="",port="1",type="efa"} 0`)
		}
		if reads := source.reads.Load(); reads != 1 {
			t.Errorf("%d reads are stuck, want 1", reads)
		}
		close(source.release)
		synctest.Wait()
		wantLines(t, scrape(), `device_counters_stalled{device="pci-0000-10-1b-0",type="efa"} 0`)
	})
}
