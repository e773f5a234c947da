package node

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/fabricwire/fabricwire/internal/api/cordon"
	"github.com/fabricwire/fabricwire/internal/api/selection"
	"github.com/fabricwire/fabricwire/internal/node/pools"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

func setNode(t *testing.T, config Config, labels, annotations map[string]string) {
	object := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node", Labels: labels, Annotations: annotations}}
	_, err := config.Client.CoreV1().Nodes().Update(t.Context(), object, metav1.UpdateOptions{})
	testkit.Must(t, err)
}

func metricsOf(p *Plugin) string {
	scrape := httptest.NewRecorder()
	p.Metrics(func(*http.Request) bool { return true }).ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return scrape.Body.String()
}

func TestACordonHoldsWhileTheAPIServerIsAway(t *testing.T) {
	t.Parallel()
	config := testConfig(t)
	setNode(t, config, nil, map[string]string{cordon.DevicePrefix + card: `bad "cable"`, cordon.DevicePrefix + "mlx5_0": "typo"})
	p := startPlugin(t, config)
	testkit.Eventually(t, "the Event for the cordon of no card", func() bool {
		events, err := config.Client.CoreV1().Events("").List(t.Context(), metav1.ListOptions{FieldSelector: "reason=StrayCordon"})
		return err == nil && strings.Contains(events.String(), `the cordon of "mlx5_0" has no effect`)
	})
	page := metricsOf(p)
	for _, want := range []string{
		`fabricwire_device_cordoned{device="` + card + `",reason="bad \"cable\"",type="efa"} 1`, `pool="efa"`,
		`fabricwire_devices{state="cordoned",type="efa"} 1`, `fabricwire_devices{state="free",type="efa"} 3`,
	} {
		if !strings.Contains(page, want) {
			t.Errorf("the metrics lack %s", want)
		}
	}
	testkit.Eventually(t, "the stored copy", func() bool { return config.storedCopy() != nil })

	away := fake.NewSimpleClientset()
	away.PrependReactor("list", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, errors.New("it is away") })
	config.Host, config.Client = testConfig(t).Host, away
	next := startPlugin(t, config)
	testkit.Must(t, os.WriteFile(filepath.Join(config.PluginDir(), copyName), []byte(`{"version":1,"cordons":`), 0o600))
	config.Host = testConfig(t).Host
	blind := startPlugin(t, config)
	testkit.Eventually(t, "the stored copy to stand in", func() bool { return next.Ready() == nil })
	if all := next.env.State().Devices; all[0].NoLimits != `it is cordoned: bad "cable"` || all[1].NoLimits != "" {
		t.Errorf("the cards are %+v", all[:2])
	}
	if d := blind.env.State().Devices[1]; blind.Ready() == nil || d.NoLimits == "" || d.NoClaims == "" {
		t.Errorf("with a damaged copy it is ready, or offers %+v", d)
	}
}

func TestTheNodesLabelsChooseItsCardsWithoutARestart(t *testing.T) {
	t.Parallel()
	config := testConfig(t)
	exclude, err := selection.Parse("numaNode=0")
	testkit.Must(t, err)
	config.Plan.ByLabel = []pools.Choice{{Nodes: map[string]string{"kind": "half"}, Cards: selection.Filter{Exclude: exclude}}}
	p := startPlugin(t, config)
	memory, err := config.Memory()
	testkit.Must(t, err)
	for _, c := range []struct {
		label string
		cards int
	}{{"other", 4}, {"half", 2}, {"", 4}} {
		setNode(t, config, map[string]string{"kind": c.label}, nil)
		testkit.Eventually(t, "the cards for the label "+c.label, func() bool {
			state := p.env.State()
			remembered, _ := memory.Names()
			return len(state.Devices) == c.cards && len(state.Excluded) == 4-c.cards && len(state.scanned.Devices) == c.cards && len(remembered) == c.cards
		})
		if shown := strings.Contains(metricsOf(p), card); shown != (c.cards == 4) || len(p.env.State().Host.Devices) != 4 {
			t.Errorf("with the label %q the first card has metrics: %t; holders are served from %d cards", c.label, shown, len(p.env.State().Host.Devices))
		}
	}
}
