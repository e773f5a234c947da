package node

import (
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/selection"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/node/pools"
	"github.com/fabricwire/fabricwire/internal/node/report"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

func TestADegradedCardIsReportedAndOnlyWithheldOnRequest(t *testing.T) {
	machine, err := simulate.Lookup("infiniband")
	dir := t.TempDir()
	testkit.Must(t, err, machine.Write(dir), simulate.SetRate(dir, machine.NICs[0], "25 Gb/sec (1X EDR)"))
	for _, withhold := range []bool{false, true} {
		config := testConfig(t)
		config.Host, err = device.Open(dir)
		testkit.Must(t, err)
		config.WithholdDegraded = withhold
		p := startPlugin(t, config)
		testkit.Eventually(t, "the report", func() bool {
			events, err := config.Client.CoreV1().Events("").List(t.Context(), metav1.ListOptions{LabelSelector: report.Label + "=" + health.LinkDegraded})
			return err == nil && len(events.Items) == 1
		})
		i := slices.IndexFunc(p.env.State().Devices, func(d Device) bool { return d.Degraded != "" })
		slow := p.env.State().Devices[i]
		if want := `fabricwire_device_degraded{device="` + slow.Name + `",type="infiniband"} 1`; !strings.Contains(metricsOf(p), want) {
			t.Errorf("the metrics lack %s", want)
		}
		if slow.Condition().Healthy() == withhold || (slow.NoLimits != "") != withhold {
			t.Errorf("withholding is %t, and the card is %+v", withhold, slow)
		}
		if withhold {
			holds := []grant.Hold{grant.HoldOf("rdma/hca", slow.Name)}
			testkit.Must(t, p.env.Ledger.With(t.Context(), func(l *grant.Ledger) error { return l.AdmitLimit(holds, time.Now()) }))
			testkit.Eventually(t, "its holder to show", func() bool { return slices.Equal(p.env.State().Devices[i].Holds, holds) })
		}
	}
}

func TestACardThatIsDownStaysInItsPoolAcrossARestart(t *testing.T) {
	machine, err := simulate.Lookup("infiniband")
	dir, config := t.TempDir(), testConfig(t)
	testkit.Must(t, err, machine.Write(dir))
	storage := pools.Pool{Pool: api.Pool{Name: "storage", Shares: 1}}
	storage.Cards.Include, err = selection.Parse("ibPKeys=0x8099")
	testkit.Must(t, err)
	config.Plan.Pools = slices.Concat([]pools.Pool{storage}, config.Plan.Pools)
	memory, err := config.Memory()
	testkit.Must(t, err)
	for range 2 {
		config.Host, err = device.Open(dir)
		testkit.Must(t, err)
		p := startPlugin(t, config)
		testkit.Eventually(t, "the cards to be remembered", func() bool {
			names, _ := memory.Names()
			return len(names) == len(machine.NICs) && p.env.State().Settled
		})
		for _, d := range p.env.State().Devices {
			if !d.Pool.IsDefault() {
				t.Errorf("%s is in the pool %s", d.IBName, d.Pool.Name)
			}
		}
		// A port that is down shows no partition keys.
		testkit.Must(t, simulate.SetPortState(dir, machine.NICs[0], simulate.Down))
	}
}
