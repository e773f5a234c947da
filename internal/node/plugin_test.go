package node

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node/pools"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

const card = "pci-0000-10-1b-0"

var limit = []grant.Hold{grant.HoldOf("", card)}

var defaults = pools.Defaults(api.Defaults(), 1, nil)

func testConfig(t *testing.T) Config {
	machine, err := simulate.Lookup("p4d.24xlarge")
	testkit.Must(t, err)
	dir := t.TempDir()
	return Config{
		Host: device.FromFS(machine.FS()), Client: fake.NewSimpleClientset(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}}),
		NodeName: "node", DriverName: api.DefaultDriver, Mode: api.Both,
		KubeletDir: dir, DevicePluginDir: filepath.Join(dir, "device-plugins"), CDIDir: filepath.Join(dir, "cdi"), Plan: defaults,
	}
}

func startPlugin(t *testing.T, config Config, allocators ...NewAllocator) *Plugin {
	p, err := Start(t.Context(), config, allocators...)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = p.Wait() })
	return p
}

// task is an allocator that only runs.
type task struct {
	Allocator
	run func(context.Context) error
}

func (a task) Run(ctx context.Context) error        { return a.run(ctx) }
func (task) SyncFiles(context.Context) error        { return nil }
func (task) WantsSpec(context.Context, string) bool { return false }

func allocatorThat(run func(context.Context, *Env) error) NewAllocator {
	return func(_ context.Context, env *Env) (Allocator, error) {
		return task{run: func(ctx context.Context) error { return run(ctx, env) }}, nil
	}
}

func TestShutdownWaitsForEveryAllocatorAndLeavesItTheLedger(t *testing.T) {
	broken, finished := errors.New("broken"), errors.New("it has not finished")
	p := startPlugin(t, testConfig(t),
		allocatorThat(func(context.Context, *Env) error { return broken }),
		allocatorThat(func(ctx context.Context, env *Env) error {
			<-ctx.Done()
			time.Sleep(100 * time.Millisecond) // a call in flight
			finished = env.Ledger.With(context.WithoutCancel(ctx), func(l *grant.Ledger) error { return l.AdmitLimit(limit, time.Now()) })
			return nil
		}))
	if err := p.Wait(); !errors.Is(err, broken) || finished != nil {
		t.Errorf("the plugin stopped with %v, and its slower allocator with %v", err, finished)
	}
}

func TestBothProcessesOfAnUpdateFollowTheLedgerAndCountEachCardOnce(t *testing.T) {
	config := testConfig(t)
	one := startPlugin(t, config)
	config.Host = testConfig(t).Host
	other := startPlugin(t, config)
	await := func(what string, withheld bool) {
		testkit.Eventually(t, what, func() bool {
			return (one.env.State().Devices[3].NoClaims != "") == withheld && (other.env.State().Devices[3].NoClaims != "") == withheld
		})
	}
	testkit.Must(t, one.env.Ledger.With(t.Context(), func(l *grant.Ledger) error { return l.AdmitLimit(limit, time.Now()) }))
	await("the class to serve limits", true)
	scrape := httptest.NewRecorder()
	other.Metrics(func(*http.Request) bool { return true }).ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	if want := `fabricwire_devices{state="unhealthy",type="efa"} 0`; !strings.Contains(scrape.Body.String(), want) {
		t.Errorf("the metrics lack %s", want)
	}
	testkit.Must(t, other.env.Ledger.With(t.Context(), func(l *grant.Ledger) error { return l.SetLimits(nil) }))
	await("the class to return", false)
}

func TestTheNodesLabelSetsTheModeWithoutARestart(t *testing.T) {
	config, client, changes := testConfig(t), fake.NewSimpleClientset(), watch.NewFake()
	client.PrependWatchReactor("nodes", clienttesting.DefaultWatchReactor(changes, nil))
	config.Client, config.ModeByLabel = client, true
	p := startPlugin(t, config)
	if p.Ready() == nil {
		t.Error("it is ready before it has seen its Node")
	}
	for _, c := range []struct {
		label string
		want  api.Mode
	}{{"dra", api.DRA}, {"", api.Both}, {"device-plugin", api.DevicePlugin}, {"DRA", api.Both}} {
		changes.Modify(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node", Labels: map[string]string{api.ModeLabel: c.label}}})
		testkit.Eventually(t, "the mode for the label "+c.label, func() bool { return p.env.State().Mode == c.want })
	}
	testkit.Must(t, p.Ready())
	testkit.Eventually(t, "the Event for the mistyped label", func() bool {
		events, err := client.CoreV1().Events("").List(t.Context(), metav1.ListOptions{})
		return err == nil && len(events.Items) == 1 && strings.Contains(events.Items[0].Message, `is "DRA"`)
	})
}
