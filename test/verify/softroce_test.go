package verify_test

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/internal/verify/report"
	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/vm"
)

// TestSoftRoCE has the real command, agent, perftest, libibverbs and counters. Its two nodes are containers of one guest,
// with two cards each: cards 0 and 1 in a pod's network, where only netlink has counters, and 2 and 3 in the host's.
func TestSoftRoCE(t *testing.T) {
	vm.RunRoCEGuest(t, 4, func(t *testing.T, m *vm.Machine) {
		t.Run("a sound cluster", func(t *testing.T) { verifyRoCE(t, m, "3m", "passed", "passed", "passed", "passed") })
		if !lab.Full() {
			return
		}
		t.Run("a silent card", func(t *testing.T) {
			m.Silence(t, 2)
			verifyRoCE(t, m, "30s", "passed", "passed", "failed/card", "passed")
		})
		t.Run("a slow card", func(t *testing.T) {
			m.Delay(t, 1, 250*time.Millisecond)
			verifyRoCE(t, m, "3m", "passed", "slow/slow", "passed", "passed")
		})
		t.Run("a node is cut off", func(t *testing.T) {
			m.Silence(t, 2)
			m.Silence(t, 3)
			verifyRoCE(t, m, "30s", "passed", "passed", "failed/node", "failed/node")
		})
		t.Run("every packet is lost", func(t *testing.T) {
			for card := range vm.Card(4) {
				m.Silence(t, card)
			}
			wantFindings(t, verifyRoCE(t, m, "10s", slices.Repeat([]string{"cannot-tell/fabric"}, 4)...), "every-pair-fails")
		})
	})
}

// verifyRoCE compares each card with its verdict and cause.
func verifyRoCE(t *testing.T, m *vm.Machine, pairTimeout string, want ...string) (result report.Report) {
	t.Helper()
	mock := &mockCluster{devices: make([][]resourceapi.Device, 2), start: func(node int, pod *corev1.Pod) attachment { return startAgent(t, m, node, pod) }}
	for card := range vm.Card(4) {
		mock.devices[card/2] = append(mock.devices[card/2], published(device.Device{Name: card.Name(), Type: device.RoCE}, int(card%2)))
	}
	kit, _ := lab.Inside()
	cmd := mock.command(t, kit.Fabricwire, "--pair-timeout="+pairTimeout)
	_ = cmd.Run() // the report tells
	t.Logf("%s", &cmd.progress)
	testkit.Must(t, json.Unmarshal(cmd.out.Bytes(), &result))

	got := make([]string, 4)
	for _, node := range result.Nodes {
		for _, card := range node.Cards {
			t.Logf("%+v", card)
			i := 2*nodeNumber(node.Name) + card.Rail
			got[i] = strings.TrimSuffix(string(card.Verdict)+"/"+string(card.Cause), "/")
			// A card is only as fast as the guest's share of the host, which drifts. So unless the test has slowed
			// one, it is enough that a card has moved its data.
			onlySlow := card.Gbps > 0 && (card.Verdict == report.Slow || card.Cause == report.CausePath || card.Cause == report.CauseBusy)
			if onlySlow && !slices.Contains(want, "slow/slow") {
				got[i] = string(report.Passed)
			}
			if card.Verdict == report.Passed && (card.Gbps <= 0 || card.LatencyMicros <= 0) {
				t.Errorf("%s lacks a figure", card.Name)
			}
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("the cards are %q, want %q", got, want)
	}
	for _, f := range result.Findings {
		// A card without counters would have a finding too.
		if f.Code != "pair-unsteady" && f.Code != "every-pair-fails" {
			t.Errorf("it finds %+v", f)
		}
	}
	return result
}

// startAgent runs the pod's command. As in a pod, its output goes to whoever is attached.
func startAgent(t *testing.T, m *vm.Machine, node int, pod *corev1.Pod) attachment {
	conn, err := m.Converse(t, vm.Container{
		Stack: vm.Verbs, Nodes: []string{fmt.Sprint("uverbs", 2*node), fmt.Sprint("uverbs", 2*node+1)},
		HostNetwork: node == 1, Patience: vm.Options.Timeout,
	}, "fabricwire "+strings.Join(pod.Spec.Containers[0].Command[1:], " "))
	if err != nil {
		t.Error(err)
		return func(io.Reader, io.Writer) error { return err }
	}
	var attached latest
	go func() { _, _ = io.Copy(&attached, conn) }() // until the test closes it
	return func(in io.Reader, out io.Writer) error {
		attached.Store(&out)
		_, err := io.Copy(conn, in)
		return err
	}
}

// latest writes to the writer that it has last been given, and loses what that does not take.
type latest struct{ atomic.Pointer[io.Writer] }

func (l *latest) Write(p []byte) (int, error) {
	if out := l.Load(); out != nil {
		_, _ = (*out).Write(p)
	}
	return len(p), nil
}
