package pools

import (
	"slices"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/test/lab"
)

const frontEnd = "mlx5_an0"

func (n node) excludedCardIsTheHosts(t *testing.T) {
	n.setPort(t, frontEnd, simulate.Down)
	defer n.setPort(t, frontEnd, simulate.Active)
	listed, err := n.inDriver(t, "list")
	if err != nil {
		t.Error(err)
	}
	mustSay(t, listed, frontEnd, "excluded")
	if _, err := n.inDriver(t, "list", "--exclude=ibname=mlx5_an*"); err == nil || !strings.Contains(err.Error(), "pciVendorID") {
		t.Errorf("the answer to a mistyped attribute is %v", err)
	}
	said, sound := n.doctor(t, "--expect=8")
	if !sound || strings.Contains(said, "port-down") {
		t.Errorf("doctor says: %s", said)
	}

	// A claim is prepared after a fresh look at the hardware.
	n.cards(t, n.claim(t, n.lab.Namespace(t), "all", ib, 0), 8)
	n.offers(t, rdma, lab.Offer{})
	n.WaitUntilHealthy(t, 8)
	mustNotSay(t, n.metrics(t), n.deviceName(frontEnd))
	if entry := n.entry(t, frontEnd); entry.Name != "" {
		t.Errorf("the slice has %+v", entry)
	}
	n.hasAttributes(t, "mlx5_ib0", map[string]string{
		"pciVendorID": "0x15b3", "pciFunction": "virtual", "ibSubnet": "fe80:0000:0000:0000", "ibPKeys": "0x7fff,0x8012",
	})
}

func (n node) hasAttributes(t *testing.T, card string, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	for name, attribute := range n.entry(t, card).Attributes {
		if attribute.StringValue != nil {
			got[string(name)] = *attribute.StringValue
		}
	}
	for name, value := range want {
		if got[name] != value {
			t.Errorf("%s has no %s of %s, but %v", card, name, value, got)
		}
	}
}

// railDown leaves eight live cards, of which one is the front end.
func (n node) railDown(t *testing.T) {
	const rail = "mlx5_ib3"
	n.setPort(t, rail, simulate.Down)
	if said, sound := n.doctor(t, "--expect=8"); sound || !strings.Contains(said, rail) {
		t.Errorf("doctor says: %s", said)
	}
	n.conditionShows(t, "False", "7 healthy", "port-down")
	n.offers(t, ib, lab.Offer{Claims: 7})
	ns := n.lab.Namespace(t)
	n.waits(t, n.limit(t, ns, "short", ib, 1))

	// A rail that was dead from the start is known only from the label.
	n.Label(t, api.ExpectedLabel, "9")
	n.setPort(t, rail, simulate.Active)
	n.conditionShows(t, "False", "8 healthy", "9 expected")
	n.offers(t, ib, lab.Offer{Claims: 8})
	job := n.limit(t, ns, "job", ib, 1)
	n.lab.WaitUnschedulable(t, job)
	n.Label(t, api.ExpectedLabel, "8")
	n.cards(t, job, 8)
}

func (n node) labelChoosesCards(t *testing.T) {
	n.offers(t, rdma, lab.Offer{Claims: 5, Limits: 5})
	n.hasAttributes(t, "mlx5_6", map[string]string{"pciFunction": "virtual", "pciParent": n.nic("mlx5_5").Address, "parentNetdev": "ens2"})
	holder := n.limit(t, n.lab.Namespace(t), "holder", rdma, 5)
	held := n.cards(t, holder, 5)
	stillRuns := n.keepsRunning(t, holder)

	n.Label(t, "example.com/sriov", "true")
	n.offers(t, compute, lab.Offer{Claims: 4, Limits: 4})
	n.isSound(t, 8)
	if said, sound := n.doctor(t, "--expect=9"); sound {
		t.Errorf("doctor counts the physical functions: %s", said)
	}
	if listed, err := n.inDriver(t, "list"); strings.Count(listed, "excluded") != 2 {
		t.Errorf("list does not exclude the two physical functions: %v\n%s", err, listed)
	}
	stillRuns()
	n.lab.RestartContainer(t, holder, "main")
	if got := n.cards(t, holder, 5); !slices.Equal(got, held) {
		t.Errorf("the holder had %q, and now has %q", held, got)
	}
	n.lab.DeletePods(t, holder)
	n.offers(t, rdma, lab.Offer{Claims: 4, Limits: 4})
}
