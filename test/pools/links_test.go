package pools

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/utils/ptr"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

const slowRate, narrowLink, noisy = "mlx5_2", "mlx5_5", "mlx5_10"

// bounce takes a port down and up again, and sees the slice follow.
// That also makes the plugin read all the cards again, for which it would otherwise wait up to 30 s.
func (n node) bounce(t *testing.T, card string) {
	t.Helper()
	for _, state := range []string{simulate.Down, simulate.Active} {
		n.setPort(t, card, state)
		n.lab.WaitFor(t, "the slice to follow the port of "+card, func() error {
			entry := n.entry(t, card)
			if offered := entry.Name != "" && len(entry.Taints) == 0; offered != (state == simulate.Active) {
				return fmt.Errorf("the port is %s, and the slice has %+v", state, entry)
			}
			return nil
		})
	}
}

func (n node) degradedLinksAreReported(t *testing.T) {
	n.WaitUntilHealthy(t, 12)
	said, _ := n.doctor(t)
	mustNotSay(t, said, "link-degraded")
	listed, err := n.inDriver(t, "list")
	testkit.Must(t, err)
	mustNotSay(t, listed, "Warning")

	testkit.Must(t, simulate.SetRate(n.HardwareRoot(), n.nic(slowRate), "25 Gb/sec (1X EDR)"), simulate.SetPCIeWidth(n.HardwareRoot(), n.nic(narrowLink), 4))
	said, _ = n.doctor(t)
	mustSay(t, said, "link-degraded", slowRate, "25 Gb/s", narrowLink, "x4")
	n.bounce(t, "mlx5_0")
	for _, card := range []string{slowRate, narrowLink} {
		n.metricsShow(t, "fabricwire_device_degraded{", n.deviceName(card))
		if entry := n.entry(t, card); !ptr.Deref(entry.Attributes[api.DegradedAttribute].BoolValue, false) {
			t.Errorf("the slice has %+v", entry)
		}
	}
	if count := strings.Count(n.metrics(t), "fabricwire_device_degraded{"); count != 2 {
		t.Errorf("the metrics have %d degraded cards", count)
	}
	n.statusShows(t, "State:Degraded", "Healthy:12", "link-degraded", slowRate, "25 Gb/s")
	n.conditionShows(t, "True", "12 healthy", "link-degraded")
	n.lab.WaitForEvent(t, "default", n.String(), "LinkDegraded", slowRate)
	n.offers(t, compute, lab.Offer{Claims: 10, Limits: 10})
	n.cards(t, n.claim(t, n.lab.Namespace(t), "all", compute, 0), 10)
}

func (n node) risingErrors(t *testing.T) {
	var count uint64
	rise := func() error {
		count += 50
		return simulate.SetPortCounter(n.HardwareRoot(), n.nic(noisy), "symbol_error", count)
	}
	stop, done := make(chan struct{}), make(chan error)
	go func() {
		var err error
		for ticks := time.Tick(100 * time.Millisecond); ; {
			select {
			case <-ticks:
				err = errors.Join(err, rise())
			case <-stop:
				done <- err
				return
			}
		}
	}()
	defer func() {
		close(stop)
		testkit.Must(t, <-done)
	}()
	n.lab.WaitForLine(t, func() string {
		said, _ := n.doctor(t)
		return said
	}, noisy, "symbol errors")
	// The plugin wants to see them rise for a minute and a half.
	if lab.Full() {
		n.metricsShow(t, "fabricwire_device_degraded{", n.deviceName(noisy))
	}
}

func (n node) degradedLinksAreWithheld(t *testing.T) {
	n.offers(t, compute, lab.Offer{Claims: 8, Limits: 8})
	n.conditionShows(t, "False", "10 healthy", "link-degraded")
	if n.hasTaints() {
		mustSay(t, fmt.Sprint(n.entry(t, slowRate).Taints), api.UnhealthyTaint, "link-degraded")
	}
	ns := n.lab.Namespace(t)
	if got := n.cards(t, n.claim(t, ns, "sound", compute, 8), 8); slices.Contains(got, slowRate) || slices.Contains(got, narrowLink) {
		t.Errorf("a claim has %q", got)
	}

	testkit.Must(t, simulate.SetRate(n.HardwareRoot(), n.nic(slowRate), "400 Gb/sec (4X NDR)"), simulate.SetPCIeWidth(n.HardwareRoot(), n.nic(narrowLink), 16))
	n.bounce(t, "mlx5_11")
	n.cards(t, n.claim(t, ns, "repaired", compute, 2), 2)
	n.WaitUntilHealthy(t, 12)
}
