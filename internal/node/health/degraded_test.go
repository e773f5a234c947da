package health

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api/selection"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

// onDisk is a simulated machine with a Tracker and a Probe.
type onDisk struct {
	simulate.Machine
	Tracker
	t     *testing.T
	dir   string
	probe *Probe
}

func newOnDisk(t *testing.T, name string, change func(*simulate.Machine)) *onDisk {
	machine, err := simulate.Lookup(name)
	testkit.Must(t, err)
	if change != nil {
		change(&machine)
	}
	n := &onDisk{Machine: machine, t: t, dir: t.TempDir()}
	testkit.Must(t, machine.Write(n.dir))
	n.restart()
	return n
}

// restart forgets what the Host has seen.
func (n *onDisk) restart() {
	host, err := device.Open(n.dir)
	testkit.Must(n.t, err)
	n.probe = NewProbe(host, func() {})
}

func (n *onDisk) scan() device.Snapshot {
	s, err := n.probe.host.Scan()
	testkit.Must(n.t, err)
	return s
}

// expect takes the number of cards, and a word for each that is unhealthy or degraded.
func (n *onDisk) expect(cards int, want ...string) {
	n.t.Helper()
	n.Faults = n.probe.Faults()
	states, _ := n.Observe(n.scan(), time.Now())
	var got []string
	for _, s := range states {
		if !s.Healthy() {
			got = append(got, s.IBName+":"+s.Code)
		} else if s.Degraded != "" {
			got = append(got, s.IBName+":slow")
		}
	}
	if len(states) != cards || !slices.Equal(got, want) {
		n.t.Errorf("got %d cards with %q, want %d with %q", len(states), got, cards, want)
	}
}

func TestASlowCardIsWithheldOnlyOnRequest(t *testing.T) {
	n := newOnDisk(t, "infiniband", nil)
	testkit.Must(t, simulate.SetRate(n.dir, n.NICs[2], "25 Gb/sec (1X EDR)"))
	testkit.Must(t, simulate.SetPCIeWidth(n.dir, n.NICs[5], 4))
	// A single faster card does not make the others slow.
	testkit.Must(t, simulate.SetRate(n.dir, n.NICs[7], "800 Gb/sec (4X XDR)"))
	n.expect(12, "mlx5_2:slow", "mlx5_5:slow")
	n.WithholdDegraded = true
	testkit.Must(t, simulate.SetPCIeWidth(n.dir, n.NICs[5], 16))
	n.expect(12, "mlx5_2:link-degraded")
}

func TestRatesAreComparedWithinAPool(t *testing.T) {
	n := newOnDisk(t, "infiniband", nil)
	pool := func(include string) {
		cards, err := selection.Parse(include)
		testkit.Must(t, err)
		n.Pools = selection.Pools{{Include: cards}}
	}
	testkit.Must(t, simulate.SetRate(n.dir, n.NICs[10], "200 Gb/sec (4X HDR)"), simulate.SetRate(n.dir, n.NICs[11], "200 Gb/sec (4X HDR)"))
	n.expect(12, "mlx5_10:slow", "mlx5_11:slow")
	for _, include := range []string{"ibName=mlx5_1[01]", "ibName=mlx5_?", "rateGbps=200"} {
		pool(include)
		n.expect(12)
	}
	// It drops out of the last pool.
	testkit.Must(t, simulate.SetRate(n.dir, n.NICs[11], "25 Gb/sec (1X EDR)"))
	n.expect(12, "mlx5_10:slow", "mlx5_11:slow")
	pool("ibName=mlx5_1[01]")
	n.expect(12, "mlx5_11:slow")
}

func TestLinkErrorsMustLast(t *testing.T) {
	for _, c := range []struct {
		machine, errors, sent string
		// few is the most errors for a million packets that are no fault.
		few uint64
	}{
		{"sriov", "symbol_error", "port_xmit_packets", 0},
		{"roce", "packet_seq_err", "port_xmit_packets", 9_999},
		{"c5n.18xlarge", "retrans_pkts", "tx_pkts", 9_999},
	} {
		t.Run(c.machine, func(t *testing.T) {
			n := newOnDisk(t, c.machine, nil)
			s, cards := n.scan(), len(n.NICs)
			var errors, sent uint64
			sample := func(times int, more uint64) {
				for range times {
					errors, sent = errors+more, sent+1e6
					testkit.Must(t, simulate.SetPortCounter(n.dir, n.NICs[0], c.errors, errors))
					testkit.Must(t, simulate.SetPortCounter(n.dir, n.NICs[0], c.sent, sent))
					n.probe.sampleLinks(s.Devices[:1])
				}
			}
			sample(badSamples, 20_000)
			sample(badSamples, c.few)
			sample(badSamples-1, c.few+1)
			n.expect(cards)
			sample(1, c.few+1)
			sample(goodSamples-1, 0)
			n.expect(cards, n.NICs[0].IBName+":slow")
			if err := n.probe.Check(s.Devices)(); err != nil || len(Usable(s, n.probe.Faults()).Devices) != cards {
				t.Errorf("a slow card is kept from its holders: %v", err)
			}
			sample(1, 0)
			n.expect(cards)
		})
	}
}

func TestBeatsAndASingleLookFindRisingSymbolErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newOnDisk(t, "sriov", nil)
		s := n.scan()
		set := func(nic int, value uint64) {
			testkit.Must(t, simulate.SetPortCounter(n.dir, n.NICs[nic], "symbol_error", value))
		}
		set(1, 500) // old errors are no fault
		for beat := range uint64(badSamples*beatsPerSample + 1) {
			set(0, beat)
			n.probe.Beat(s.Devices)
			synctest.Wait()
		}
		n.expect(10, "mlx5_0:slow")
		time.AfterFunc(lookTwice/2, func() { set(0, 1000) })
		if found := FindDegraded(n.probe.host.FS(), s.Devices, nil); len(found) != 1 || !strings.Contains(found[s.Devices[0].Name], "rising") {
			t.Errorf("got %q", found)
		}
	})
}

func TestAPortIsASpareUntilItHasBeenUp(t *testing.T) {
	n := newOnDisk(t, "roce", func(m *simulate.Machine) { m.NICs[1].Ports[0].State = simulate.Down })
	// Earlier releases remembered spares too.
	n.Earlier = n.scan().Devices
	n.expect(2)
	testkit.Must(t, simulate.SetPortState(n.dir, n.NICs[1], simulate.Active))
	n.expect(3)
	up := n.scan().Devices
	testkit.Must(t, simulate.SetPortState(n.dir, n.NICs[1], simulate.Down))
	n.restart()
	n.Tracker = Tracker{}
	n.expect(3, "mlx5_1:port-down")
	// Somebody clears the counters.
	testkit.Must(t, simulate.SetPortCounter(n.dir, n.NICs[1], "link_downed", 0))
	n.Tracker = Tracker{Earlier: up}
	n.expect(3, "mlx5_1:port-down")
}

func TestFewerVirtualFunctionsAreNoFaultUnlessTheParentGoesToo(t *testing.T) {
	n := newOnDisk(t, "sriov", nil)
	n.expect(10)
	for _, nic := range n.NICs[2:5] {
		testkit.Must(t, simulate.Unplug(n.dir, nic))
	}
	n.expect(7)
	for _, nic := range n.NICs[:2] {
		testkit.Must(t, simulate.Unplug(n.dir, nic))
	}
	n.expect(7, "mlx5_0:device-lost", "mlx5_1:device-lost")
}

func TestFormingABondIsNoFault(t *testing.T) {
	n := newOnDisk(t, "roce", nil)
	n.expect(3)
	testkit.Must(t, simulate.Remove(n.dir, n.NICs[1]))
	n.expect(3, "mlx5_1:uverbs-missing")
	testkit.Must(t, os.MkdirAll(filepath.Join(n.dir, "sys/bus/pci/devices", n.NICs[1].Address, "net/ens1f1np1/bonding_slave"), 0o755))
	n.expect(2)
}
