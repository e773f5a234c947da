package metrics

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/health"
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
	node.Holders = map[string][]Holder{node.Devices[0].Name: {{"ml", "a", "c"}}}
	return scraper(everyCounter{}, node)()
}

func read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile("../../" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestRulesDashboardAndDocsNameOnlyWhatIsServed(t *testing.T) {
	page := fullPage(t)
	selector := regexp.MustCompile(`(fabricwire_[a-z_]+)(\{[^}]*\})?`)
	matcher := regexp.MustCompile(`(\w+)(=|!=)`)
	for _, file := range []string{"deploy/monitoring/alerts.yaml", "deploy/monitoring/alerts_test.yaml", "deploy/monitoring/dashboard.json", "docs/metrics.md"} {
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

func TestEveryMetricIsDocumented(t *testing.T) {
	docs := read(t, "docs/metrics.md")
	for _, match := range regexp.MustCompile(`# TYPE (fabricwire_\w+)`).FindAllStringSubmatch(fullPage(t), -1) {
		if !strings.Contains(docs, "`"+match[1]+"`") {
			t.Errorf("docs/metrics.md lacks %s", match[1])
		}
	}
}

func TestTheDriversOwnFaultsAreDocumented(t *testing.T) {
	for _, code := range []string{health.PortDown, health.Lost, health.Unresponsive, health.Flapping} {
		if !strings.Contains(read(t, "docs/troubleshooting.md"), "\n| `"+code+"` |") {
			t.Errorf("docs/troubleshooting.md lacks %s", code)
		}
	}
}
