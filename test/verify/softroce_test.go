package verify_test

import (
	"context"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/fabricwire/fabricwire/internal/api/cordon"
	"github.com/fabricwire/fabricwire/internal/verify/report"
	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/vm"
)

// TestSoftRoCE has the real perftest, libibverbs and counters, on two virtual machines.
func TestSoftRoCE(t *testing.T) {
	if !lab.Full() {
		t.Skip("two more virtual machines are for FULL=1")
	}
	lab.Enter(t, func(ctx context.Context) (lab.Kit, error) {
		if err := vm.Prepare(ctx); err != nil {
			return lab.Kit{}, err
		}
		return lab.Prepare(ctx, vm.Options)
	}, func(t *testing.T, kit lab.Kit) {
		l := lab.Start(t, kit, vm.Options)
		pair := vm.StartRoCEPair(t, l)
		l.Kubectl(t, "apply", "-f", filepath.Join(kit.Repository, "deploy/verify-role.yaml"))
		l.Kubectl(t, "create", "clusterrolebinding", "cordon", "--clusterrole=fabricwire-verify-cordon", "--serviceaccount="+namespace+":"+account)
		l.Install(t, vm.Values)
		c := &cluster{Lab: l, first: l.Node(t, pair[0].Name), second: l.Node(t, pair[1].Name), kubeconfig: l.KubeconfigFor(t, namespace, account)}
		l.WaitForDevices(t, 4)
		verify := func(t *testing.T, status int, first, second string, flags ...string) report.Report {
			t.Helper()
			result := c.verify(t, status, append(flags, "--image", vm.Image, "--pair-timeout=45s")...)
			wantCards(t, result, c.first, first)
			wantCards(t, result, c.second, second)
			return result
		}

		if !t.Run("a sound cluster", func(t *testing.T) {
			result := verify(t, 0, "passed passed", "passed passed")
			for _, f := range result.Findings {
				// Emulated processors are unsteady. A card without counters would have another finding.
				if f.Code != "pair-unsteady" {
					t.Errorf("it finds %+v", f)
				}
			}
			if card := result.Nodes[0].Cards[0]; card.Gbps <= 0 || card.LatencyMicros <= 0 {
				t.Errorf("%+v lacks a figure", card)
			}
		}) {
			return
		}
		t.Run("a slow card", func(t *testing.T) {
			pair[0].Delay(t, pair[0].Cards[1], 150*time.Millisecond)
			verify(t, 1, "passed slow/slow", "passed passed")
		})
		t.Run("a node is cut off", func(t *testing.T) {
			for _, card := range pair[1].Cards {
				pair[1].Silence(t, card)
			}
			verify(t, 1, "passed passed", "failed/node failed/node")
		})
		t.Run("every packet is lost", func(t *testing.T) {
			for _, node := range pair {
				for _, card := range node.Cards {
					node.Silence(t, card)
				}
			}
			const isolated = "cannot-tell/fabric cannot-tell/fabric"
			wantFindings(t, verify(t, 1, isolated, isolated, "--cordon"), "every-pair-fails", "cordon-refused")
		})
		t.Run("a silent card is cordoned, and the rest pass", func(t *testing.T) {
			silent := pair[1].Cards[0]
			pair[1].Silence(t, silent)
			verify(t, 1, "passed passed", "failed/card passed", "--cordon")
			if got := cordon.Of(c.second.Object(t).Annotations).Names(); strings.Join(got, " ") != silent.Name() {
				t.Errorf("%q are cordoned", got)
			}
			verify(t, 0, "passed passed", "not-tested/cordoned passed")
		})
	})
}
