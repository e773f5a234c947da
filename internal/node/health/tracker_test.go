package health

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fabricwire/fabricwire/device"
)

// host has a card for each letter: Up, Down, Broken, Passed through, a Soft device, or none.
func host(cards string) device.Snapshot {
	cards, settling := strings.CutSuffix(cards, "…")
	s := device.Snapshot{Settling: settling}
	for i, card := range cards {
		d := device.Device{Name: fmt.Sprint("d", i), PCI: device.PCI{Address: fmt.Sprint(i)}, Ports: []device.Port{{State: "ACTIVE"}}, Nodes: []device.Node{{}}}
		switch card {
		case 'B':
			s.Skipped = append(s.Skipped, device.Skipped{Name: d.Name, PCI: d.PCI, Code: device.DriverNotBound})
		case 'P':
			s.Skipped = append(s.Skipped, device.Skipped{Name: d.Name, PCI: d.PCI, Code: device.PassedThrough})
		case 'D':
			d.Ports[0].State = "DOWN"
		case 'S':
			d.Address = ""
		}
		if strings.ContainsRune("UDS", card) {
			s.Devices = append(s.Devices, d)
		}
	}
	return s
}

type step struct {
	second      int
	cards, want string
}

func play(t *testing.T, tracker *Tracker, steps ...step) {
	t.Helper()
	for _, s := range steps {
		states, ok := tracker.Observe(host(s.cards), time.Unix(int64(s.second), 0))
		words := []string{}
		for _, state := range states {
			words = append(words, strings.TrimSuffix(state.Name+":"+state.Code, ":"))
		}
		if !ok {
			words = []string{"unsettled"}
		}
		if got := strings.Join(words, " "); got != s.want {
			t.Errorf("at %d s with %s: got %q, want %q", s.second, s.cards, got, s.want)
		}
	}
}

func TestALostCardStaysListedButADeletedOneDoesNot(t *testing.T) {
	play(t, &Tracker{},
		step{0, "UUUUS", "d0 d1 d2 d3 d4"},
		step{1, "-DBP-", "d0:device-lost d1:port-down d2:driver-not-bound"},
		step{2, "UUUUS", "d0 d1 d2 d3 d4"})
}

func TestWhileSettlingOnlyLossesShow(t *testing.T) {
	play(t, &Tracker{},
		step{0, "UB-…", "unsettled"},
		step{5, "UB-", "d0 d1:driver-not-bound"},
		step{6, "DUU…", "d0:port-down d1:driver-not-bound"},
		step{7, "DUU", "d0:port-down d1 d2"})
}

func TestAFlappingCardIsHeldBackUntilItStaysSound(t *testing.T) {
	play(t, &Tracker{},
		step{0, "D", "d0:port-down"}, step{1, "U", "d0"},
		step{2, "D", "d0:port-down"}, step{3, "U", "d0"},
		step{4, "D", "d0:port-down"}, step{5, "U", "d0:device-flapping"},
		step{60, "U", "d0:device-flapping"}, step{66, "U", "d0"},
		step{1000, "D", "d0:port-down"}, step{1001, "U", "d0"})
}

func TestACardFromBeforeARestartIsLostUntilItIsForgotten(t *testing.T) {
	tracker := Tracker{Earlier: host("UUUU").Devices}
	play(t, &tracker, step{0, "U--P…", "unsettled"}, step{1, "U--P", "d0 d1:device-lost d2:device-lost"})
	tracker.Forgotten = []string{"d0", "d1"}
	play(t, &tracker, step{2, "U--P", "d0 d2:device-lost"}, step{3, "UUU", "d0 d1 d2"})
}

func TestAFunctionThatIsStillThereUnderAnotherNameIsNotLost(t *testing.T) {
	play(t, &Tracker{Earlier: []device.Device{{Name: "d0-mlx5-0", PCI: device.PCI{Address: "0"}}}}, step{0, "U", "d0"})
}

func TestALostNeuronDeviceStaysListedThoughItHasNoAddress(t *testing.T) {
	var tracker Tracker
	if states, _ := tracker.Observe(device.Snapshot{Devices: []device.Device{{Name: "neuron-0", Type: device.Neuron}}}, time.Unix(0, 0)); !states[0].Healthy() {
		t.Errorf("a device without ports is %+v", states[0])
	}
	play(t, &tracker, step{1, "", "neuron-0:device-lost"})
}
