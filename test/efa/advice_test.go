package efa_test

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/vm"
)

// doctor returns the errors and warnings of one layer.
func doctor(t *testing.T, m *vm.Machine, layer string) []finding.Finding {
	t.Helper()
	out := m.Shell(t, "fabricwire doctor --checks "+layer+" -o json 2>/dev/null || [ $? = 1 ]")
	var report struct{ Findings []finding.Finding }
	if err := json.Unmarshal([]byte(out), &report); err != nil {
		t.Fatal(errors.Join(err, errors.New(out)))
	}
	return slices.DeleteFunc(report.Findings, func(f finding.Finding) bool { return f.Severity == finding.Info })
}

// advised returns the first command in the fix of doctor's one finding on hardware, which must have that code.
func (g guest) advised(t *testing.T, code string) string {
	t.Helper()
	findings := doctor(t, g.Machine, "hardware")
	if len(findings) != 1 || findings[0].Code != code {
		t.Fatalf("doctor finds %+v, want just %s", findings, code)
	}
	return firstCommand(t, findings[0].Fix)
}

func firstCommand(t *testing.T, fix string) string {
	t.Helper()
	parts := strings.Split(fix, "`")
	if len(parts) < 3 {
		t.Fatalf("the fix has no command: %s", fix)
	}
	return parts[1]
}

// wantCured checks that doctor is content, and that both cards open.
func (g guest) wantCured(t *testing.T) {
	t.Helper()
	if findings := doctor(t, g.Machine, "hardware"); len(findings) > 0 {
		t.Fatalf("doctor still finds %+v", findings)
	}
	if result := g.In(t, vm.Container{Nodes: []string{"uverbs0", "uverbs1"}}, "ibv_devinfo"); strings.Count(result.Output, "PORT_ACTIVE") != 2 {
		t.Fatalf("not both cards open: %+v", result)
	}
}

func (g guest) advice(t *testing.T) {
	card := g.EFAs[1]
	t.Run("no module", func(t *testing.T) {
		g.Shell(t, "rmmod efa")
		command := g.advised(t, "driver-not-bound")
		for _, card := range g.EFAs {
			g.Shell(t, strings.ReplaceAll(command, "PCI_ADDRESS", card.Address()))
		}
		g.wantCured(t)
	})
	t.Run("an unbound card", func(t *testing.T) {
		card.Unbind(t)
		g.advised(t, "driver-not-bound")
		card.Bind(t)
		g.wantCured(t)
	})
	t.Run("unbinding waits for a holder, and then the card has no driver", func(t *testing.T) {
		holder := g.Shell(t, "/bin/sleep 1000 3<> /dev/infiniband/uverbs1 >/dev/null 2>&1 & until [ -e /proc/$!/fd/3 ]; do sleep 0.2; done; echo $!")
		unbound := make(chan error, 1)
		go func() {
			_, err := g.Try(t, "echo "+card.Address()+" > /sys/bus/pci/drivers/efa/unbind")
			unbound <- err
		}()
		g.Shell(t, "while [ -e /sys/class/infiniband_verbs/uverbs1 ]; do sleep 0.2; done")
		wantText(t, g.Shell(t, g.advised(t, "uverbs-missing")), "/proc/"+holder+"/fd/3")
		g.Shell(t, "kill "+holder)
		testkit.Must(t, <-unbound)
		g.Shell(t, g.advised(t, "driver-not-bound"))
		g.wantCured(t)
	})
	t.Run("huge pages", func(t *testing.T) {
		findings := doctor(t, g.Machine, "host")
		if !slices.ContainsFunc(findings, func(f finding.Finding) bool { return strings.Contains(f.Fix, "vm.nr_hugepages") }) {
			t.Fatalf("doctor finds %+v", findings)
		}
		g.Shell(t, "sysctl -w vm.nr_hugepages=1")
		defer g.Shell(t, "sysctl -w vm.nr_hugepages=0")
		if findings := doctor(t, g.Machine, "host"); len(findings) > 0 {
			t.Errorf("doctor still finds %+v", findings)
		}
	})
	if lab.Full() {
		t.Run("dead firmware", func(t *testing.T) {
			card.Hang()
			// This sends a command, on which the driver gives up after 30 s.
			_, _ = g.Try(t, "cat "+card.Sysfs()+"/infiniband/*/ports/1/hw_counters/tx_bytes")
			card.Resume()
			if result := g.In(t, vm.Container{Nodes: []string{"uverbs1"}}, "ibv_devinfo"); result.Status == 0 {
				t.Errorf("the card opens before the fix: %+v", result)
			}
			card.Hang()
			g.Shell(t, g.advised(t, "device-unresponsive"))
			g.wantCured(t)
		})
	}
	// These come last, since the kernel never removes a node that it has not made.
	for _, c := range []struct{ code, damage string }{
		{"device-node-mismatch", "rm /dev/infiniband/uverbs1; mknod /dev/infiniband/uverbs1 c 231 7"},
		{"device-node-missing", "rm /dev/infiniband/uverbs1"},
	} {
		t.Run(c.code, func(t *testing.T) {
			g.Shell(t, c.damage)
			g.Shell(t, g.advised(t, c.code))
			g.wantCured(t)
		})
	}
	t.Run("no directory of nodes", func(t *testing.T) {
		g.Shell(t, "rm -r /dev/infiniband")
		for _, f := range doctor(t, g.Machine, "hardware") {
			g.Shell(t, firstCommand(t, f.Fix))
		}
		g.wantCured(t)
	})
	t.Run("netns mode exclusive", g.exclusive)
}

// exclusive makes PodNetwork anew, since the kernel changes the mode only while there is one network namespace.
func (g guest) exclusive(t *testing.T) {
	g.Shell(t, "/bin/ip netns delete "+vm.PodNetwork+"; until rdma system set netns exclusive; do sleep 0.5; done")
	const command = "rdma system set netns shared"
	findings := doctor(t, g.Machine, "host")
	exclusive := func(f finding.Finding) bool { return f.Code == "netns-exclusive" && strings.Contains(f.Fix, command) }
	if !slices.ContainsFunc(findings, exclusive) {
		t.Fatalf("doctor finds %+v", findings)
	}
	g.Shell(t, command+"; /bin/ip netns add "+vm.PodNetwork)
	if findings := doctor(t, g.Machine, "host"); slices.ContainsFunc(findings, exclusive) {
		t.Errorf("doctor still finds %+v", findings)
	}
	g.wantCured(t)
}
