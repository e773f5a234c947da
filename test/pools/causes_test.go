package pools

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	resourcev1 "k8s.io/api/resource/v1"
	"sigs.k8s.io/yaml"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

func (n node) templateKeepsToOneFabric(t *testing.T) {
	l := n.lab
	n.offers(t, compute, lab.Offer{Claims: 5, Limits: 5})
	n.Label(t, losslessLabel, "true")
	defer n.Label(t, losslessLabel, "false")
	n.offers(t, compute, lab.Offer{})
	n.offers(t, lossless, lab.Offer{Claims: 10})

	// Each fabric has five of them, and the scheduler would take InfiniBand's first.
	command := []string{"template", "--node", n.String(), "--device-class", lossless.DeviceClass()}
	if written, err := l.Try(t, "", l.Kit.Fabricwire, append(command, "--nics=6")...); err == nil {
		t.Errorf("six cards are planned:\n%s", written)
	}
	written := l.Command(t, l.Kit.Fabricwire, append(command, "--nics=4", "--fabric=roce")...)
	var template resourcev1.ResourceClaimTemplate
	testkit.Must(t, yaml.Unmarshal([]byte(written), &template))
	ns := l.Namespace(t)
	claim, pod := lab.Claim(ns, "cards"), n.Select(lab.Pod(ns, "cards", "cards"))
	claim.Spec = template.Spec.Spec
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(written)
		}
	})
	l.Create(t, claim, pod)
	for _, card := range n.cards(t, pod, 4) {
		if n.nic(card).Ports[0].LinkLayer != "Ethernet" {
			t.Errorf("the claim has %s", card)
		}
	}
}

func (n node) virtualFunctionDown(t *testing.T) {
	const function = "mlx5_2"
	guid := filepath.Join(n.HardwareRoot(), n.nic(function).SysPath(), "node_guid")
	testkit.Must(t, os.WriteFile(guid, []byte("0000:0000:0000:0000\n"), 0o644))
	n.setPort(t, function, simulate.Down)
	said, _ := n.doctor(t)
	for _, text := range []string{said, n.statusShows(t, "port-down", function)} {
		mustSay(t, text, "ip link set ibs1 vf 1 node_guid")
		mustNotSay(t, text, "Check the cable")
	}
	n.setPort(t, function, simulate.Active)
	n.isSound(t, 8)
}

func (n node) fewerVirtualFunctions(t *testing.T) {
	for _, function := range []string{"mlx5_3", "mlx5_4"} {
		testkit.Must(t, simulate.Unplug(n.HardwareRoot(), n.nic(function)))
	}
	n.isSound(t, 6)
	n.offers(t, compute, lab.Offer{Claims: 2, Limits: 2})
	n.cards(t, n.claim(t, n.lab.Namespace(t), "all", compute, 0), 2)
}

// addOrdinaryHost adds a node with a dual-port card that has one cable, and an older card whose verbs module is not loaded.
func addOrdinaryHost(t *testing.T, l *lab.Lab) node {
	n := nodeOf(t, l, l.AddNode(t, "ordinary", ""), "roce")
	n.NICs[1].Ports[0].State = simulate.Down
	n.NICs, n.Others = n.NICs[:2], append(n.Others, n.NICs[2].Function)
	testkit.Must(t, n.Write(n.HardwareRoot()))

	// This one comes later. Its first port is the uplink.
	representors := n.NICs[0]
	representors.Address, representors.IBName, representors.Verbs = "0000:3b:01.0", switchdevCard, 9
	representors.Ports = []simulate.Port{{LinkLayer: "Ethernet", State: simulate.Active, Rate: n.NICs[0].Ports[0].Rate, Netdev: "ens9"}}
	for range 254 {
		representors.Ports = append(representors.Ports, simulate.Port{LinkLayer: "Ethernet", State: simulate.Down, Rate: n.NICs[0].Ports[0].Rate})
	}
	n.NICs = append(n.NICs, representors)
	return n
}

const spare, switchdevCard = "mlx5_1", "mlx5_9"

func (n node) sparePort(t *testing.T) {
	n.offers(t, rdma, lab.Offer{Claims: 1, Limits: 1})
	n.cards(t, n.claim(t, n.lab.Namespace(t), "all", rdma, 0), 1)
	said, sound := n.doctor(t)
	if !sound || !strings.Contains(said, "never been up") {
		t.Errorf("doctor says: %s", said)
	}
	n.statusShows(t, "State:Ready", "Published:1 Healthy:1")
	n.setPort(t, spare, simulate.Active)
	n.statusShows(t, "State:Ready", "Published:2 Healthy:2")
}

func (n node) missingModule(t *testing.T) {
	address := n.Others[0].Address
	said, _ := n.doctor(t)
	mustSay(t, said, address, "modprobe mlx4_ib")
	listed, err := n.inDriver(t, "list")
	mustSay(t, fmt.Sprint(listed, err), "mlx4_ib")
}

func (n node) bondIsFormed(t *testing.T) {
	root, second := n.HardwareRoot(), n.nic(spare)
	testkit.Must(t,
		os.MkdirAll(filepath.Join(root, "sys/bus/pci/devices", second.Address, "net", second.Ports[0].Netdev, "bonding_slave"), 0o755),
		simulate.Remove(root, second))
	n.statusShows(t, "State:Ready", "Published:1 Healthy:1")
	n.cards(t, n.claim(t, n.lab.Namespace(t), "all", rdma, 0), 1)
	if said, sound := n.doctor(t); !sound {
		t.Errorf("doctor says: %s", said)
	}
}

func (n node) switchdev(t *testing.T) {
	card := n.nic(switchdevCard)
	testkit.Must(t, simulate.Add(n.HardwareRoot(), card))
	n.statusShows(t, "State:Ready", "Published:2 Healthy:2")
	said, _ := n.doctor(t)
	mustNotSay(t, said, "port-down")

	testkit.Must(t, os.WriteFile(filepath.Join(n.HardwareRoot(), card.SysPath(), "ports/2/state"), []byte(simulate.Active+"\n"), 0o644))
	n.setPort(t, switchdevCard, simulate.Down)
	n.statusShows(t, "Healthy:1", "port-down", switchdevCard)
	n.setPort(t, switchdevCard, simulate.Active)
	n.statusShows(t, "State:Ready", "Published:2 Healthy:2")
}
