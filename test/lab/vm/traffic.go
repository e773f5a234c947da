package vm

import (
	"fmt"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// Traffic is what the driver's metrics say of one card.
type Traffic struct {
	Device         string
	Sent, Received int64
}

// Traffic scrapes the node's driver, and returns an entry for each of EFAs.
func (n *Node) Traffic(t lab.T) (cards []Traffic) {
	t.Helper()
	driver := n.lab.Node(t, n.Name).WaitForDriver(t)
	// A scrape leaves out a card that is slow to answer, as any is on a busy host.
	n.lab.WaitFor(t, "the counters of "+n.Name, func() error {
		page := n.lab.Kubectl(t, "get", "--raw", "/api/v1/namespaces/"+driver.Namespace+"/pods/"+driver.Name+":9464/proxy/metrics")
		parser := expfmt.NewTextParser(model.UTF8Validation)
		families, err := parser.TextToMetricFamilies(strings.NewReader(page))
		testkit.Must(t, err)
		cards = nil
		for _, card := range n.EFAs {
			sent := ofDevice(families["fabricwire_port_transmit_bytes_total"], card.Name())
			received := ofDevice(families["fabricwire_port_receive_bytes_total"], card.Name())
			if sent == nil || received == nil {
				return fmt.Errorf("%s has none in:\n%s", card.Name(), page)
			}
			cards = append(cards, Traffic{
				Device: card.Name(),
				Sent:   int64(sent.GetCounter().GetValue()), Received: int64(received.GetCounter().GetValue()),
			})
		}
		return nil
	})
	return cards
}

func ofDevice(family *dto.MetricFamily, device string) *dto.Metric {
	for _, metric := range family.GetMetric() {
		for _, label := range metric.GetLabel() {
			if label.GetName() == "device" && label.GetValue() == device {
				return metric
			}
		}
	}
	return nil
}
