package metrics

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/testkit/referencetest"
)

// everyCounter is a card that has all counters.
type everyCounter struct{}

func (everyCounter) Counters(device.Device, func(string) bool) (all []device.Counter) {
	for name := range counterMetrics {
		all = append(all, device.Counter{Name: name, Port: 1})
	}
	return all
}

func fullPage(t *testing.T) string {
	t.Helper()
	_, node := nodeOf(t, "c5n.18xlarge", nil)
	node.Devices[0].Code, node.NRIConnected = health.Flapping, new(true)
	node.Devices[0].Degraded, node.Cordons = "a slow link", map[string]string{node.Devices[0].Name: "a bad cable"}
	node.Holders = map[string][]Holder{node.Devices[0].Name: {{"ml", "a", "c"}}}
	return scraper(everyCounter{}, node)()
}

func read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile("../../../" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestRulesDashboardAndDocsNameOnlyWhatIsServed(t *testing.T) {
	page := fullPage(t)
	selector := regexp.MustCompile(`(fabricwire_[a-z_]+)(\{[^}]*\})?`)
	matcher := regexp.MustCompile(`(\w+)(=|!=)`)
	for _, file := range []string{"deploy/monitoring/alerts.yaml", "deploy/monitoring/alerts_test.yaml", "deploy/monitoring/dashboard.json", "docs/nodes.md"} {
		uses := selector.FindAllStringSubmatch(read(t, file), -1)
		if len(uses) == 0 {
			t.Errorf("%s names no metric", file)
		}
		for _, use := range uses {
			sample := regexp.MustCompile(`(?m)^` + use[1] + `[{ ].*`).FindString(page)
			// Only prose may name a histogram as a whole.
			if sample == "" && (!strings.HasSuffix(file, ".md") || !strings.Contains(page, "# TYPE "+use[1]+" ")) {
				t.Errorf("%s names %s, which is not served", file, use[1])
			}
			for _, label := range matcher.FindAllStringSubmatch(use[2], -1) {
				if fromScrape := label[1] == "node" || label[1] == "instance"; !fromScrape && !strings.Contains(sample, label[1]+"=") {
					t.Errorf("%s selects %s by %s, which it lacks", file, use[1], label[1])
				}
			}
		}
	}
}

func TestReferenceListsEveryMetric(t *testing.T) {
	files := map[string][]string{}
	for _, row := range counterTable {
		files["fabricwire_"+row.metric+"_total"] = strings.Fields(row.files)
	}
	var own, counters [][]string
	for _, family := range regexp.MustCompile(`# HELP (fabricwire_\w+) (.*)\n# TYPE \w+ (\w+)\n(.*)`).FindAllStringSubmatch(fullPage(t), -1) {
		name, help, kind, sample := family[1], family[2], family[3], family[4]
		if files[name] != nil {
			counters = append(counters, []string{referencetest.Code(name), referencetest.Code(files[name]...), help})
			continue
		}
		var labels []string
		for _, label := range regexp.MustCompile(`(\w+)="`).FindAllStringSubmatch(sample, -1) {
			if label[1] != "le" {
				labels = append(labels, label[1])
			}
		}
		own = append(own, []string{referencetest.Code(name), kind, referencetest.Code(labels...), help})
	}
	referencetest.Section(t, "Metrics", referencetest.Table([]string{"Metric", "Type", "Labels", "Meaning"}, own))
	referencetest.Section(t, "Hardware counters", referencetest.Table([]string{"Metric", "Kernel's names", "Meaning"}, counters))
}
