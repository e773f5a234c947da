package doctor_test

import (
	"slices"

	"github.com/fabricwire/fabricwire/internal/api/selection"
	"github.com/fabricwire/fabricwire/internal/doctor"
	"github.com/fabricwire/fabricwire/internal/simulate"
)

const c5nEFA = "sys/devices/pci0000:00/0000:00:1f.0/infiniband/rdmap0s31"

// unbind leaves the first n NICs as PCI functions with no driver.
func unbind(n int) func(*simulate.Machine) {
	return func(m *simulate.Machine) {
		for _, nic := range m.NICs[:n] {
			nic.Driver = ""
			m.Others = append(m.Others, nic.Function)
		}
		m.NICs = m.NICs[n:]
	}
}

func portState(nic, port int, state string) func(*simulate.Machine) {
	return func(m *simulate.Machine) { m.NICs[nic].Ports[port].State = state }
}

// The first card of the roce, sriov and bond machines, its root port, and the first switch of the infiniband machine.
const (
	cardBus     = "sys/devices/pci0000:3a/0000:3a:00.0"
	firstCard   = cardBus + "/0000:3b:00.0"
	firstSwitch = "sys/devices/pci0000:10/0000:10:00.0/0000:11:00.0"
)

func firstDown(n int) func(*simulate.Machine) {
	return func(m *simulate.Machine) {
		for _, nic := range m.NICs[:n] {
			nic.Ports[0].State = simulate.Down
		}
	}
}

func slowRate(nic int) func(*simulate.Machine) {
	return func(m *simulate.Machine) { m.NICs[nic].Ports[0].Rate = "25 Gb/sec (1X EDR)" }
}

// switchdev gives the first card 12 ports: the uplink, and representors of which every second is active.
func switchdev(uplink int, state string) func(*simulate.Machine) {
	return func(m *simulate.Machine) {
		ports := slices.Repeat([]simulate.Port{{LinkLayer: "Ethernet", State: simulate.Down}, {LinkLayer: "Ethernet", State: simulate.Active}}, 6)
		ports[uplink] = m.NICs[0].Ports[0]
		ports[uplink].State = state
		m.NICs[0].Ports = ports
	}
}

func only(selectors ...string) func(*doctor.Setup) {
	include, err := selection.Parse(selectors...)
	if err != nil {
		panic(err)
	}
	return func(s *doctor.Setup) { s.Cards.Include = include }
}

func expect(n int) func(*doctor.Setup) { return func(s *doctor.Setup) { s.Expect = n } }

func servingNeuron(s *doctor.Setup) { s.Neuron = true }

var hardwareScenarios = []scenario{
	{name: "EFA with no driver", hardware: unbind(1), want: []string{"error driver-not-bound: EFA 0000:00:1f.0 is unusable"}},
	{
		name: "a shared fault is told once", machine: "p4d.24xlarge", hardware: unbind(3), setup: expect(4),
		want: []string{"error driver-not-bound: 3 EFAs are unusable", "error too-few-devices: 1 of 4"},
	},
	{
		name: "one fix for several cards", machine: "p4d.24xlarge", hardware: unbind(2),
		want: []string{"error driver-not-bound: Put each card's address in place of PCI_ADDRESS"},
	},
	{name: "ConnectX with no driver", machine: "infiniband", hardware: unbind(1), want: []string{"error driver-not-bound: mlx5_ib"}},
	{name: "no ib_uverbs", files: files{"sys/class/infiniband_verbs": gone}, want: []string{"error uverbs-missing: dmesg | grep efa"}},
	{
		name: "an EFA is being unbound", files: files{"sys/class/infiniband_verbs/uverbs0": gone, "sys/devices/pci0000:00/0000:00:1f.0/driver": gone},
		want: []string{"error uverbs-missing: delete the pods that hold it"},
	},
	{name: "ConnectX with no ib_uverbs", machine: "roce", files: files{"sys/class/infiniband_verbs": gone}, want: []string{"error uverbs-missing: mlx5_ib"}},
	{name: "node missing", files: files{"dev/infiniband": gone}, want: []string{"error device-node-missing: /dev/infiniband/uverbs0 does not exist"}},
	{name: "node with other numbers", files: files{"dev/infiniband/uverbs0": "231:7"}, want: []string{"error device-node-mismatch: is 231:7, but the kernel says 231:192"}},
	{name: "node is a link", files: files{"dev/infiniband/uverbs0": "-> ../null"}, want: []string{"error device-node-mismatch: not a character device"}},
	{name: "port state unreadable", files: files{c5nEFA + "/ports/1/state": "?"}, want: []string{"error device-unreadable: no port state"}},
	{
		name: "an EFA has lost a command", files: files{c5nEFA + "/hw_counters/no_completion_cmds": "1\n"}, setup: expect(1),
		want: []string{"error device-unresponsive: echo 0000:00:1f.0 > /sys/bus/pci/drivers/efa/unbind", "error too-few-devices: 0 of 1"},
	},
	{name: "too few attached", setup: expect(2), want: []string{"error too-few-devices: launch template"}},
	{name: "more than expected", machine: "p4d.24xlarge", setup: expect(2)},
	{
		name: "one of two attached", hardware: func(m *simulate.Machine) { m.Name = "hpc7a.96xlarge" },
		want: []string{"info below-type-maximum: 1 of 2"},
	},
	{name: "unlisted instance type", hardware: func(m *simulate.Machine) { m.Name = "p99.huge" }},
	{name: "no devices", hardware: func(m *simulate.Machine) { m.Name, m.NICs = "t3.micro", nil }, want: []string{"info no-devices"}},
	{name: "no subnet manager", machine: "infiniband", hardware: portState(1, 0, "2: INIT"), want: []string{"error port-down: subnet manager"}},
	{name: "second port down", machine: "roce", hardware: portState(2, 1, "1: DOWN"), want: []string{"warning port-down: port 2 of 0000:af:00.0 (mlx4_0) is DOWN"}},
	{name: "spare card down", machine: "roce", hardware: portState(0, 0, "1: DOWN"), setup: expect(2), want: []string{"warning port-down"}},
	{
		name: "a card that is down does not count", machine: "roce", hardware: portState(0, 0, "1: DOWN"), setup: expect(3),
		want: []string{"warning port-down", "error too-few-devices: 2 of 3"},
	},
	{name: "a spare port", machine: "roce", hardware: portState(1, 0, simulate.Down), want: []string{"warning port-down: taken for a spare"}},
	{
		name: "an Ethernet port that has been up", machine: "roce", hardware: portState(0, 0, simulate.Down),
		files: files{firstCard + "/net/ens1f0np0/carrier_up_count": "1"}, want: []string{"error port-down: check the cable"},
	},
	{
		name: "an InfiniBand port that has been up", machine: "sriov", hardware: firstDown(5), setup: only("type=roce", "ibName=mlx5_0"),
		files: files{firstCard + "/infiniband/mlx5_0/ports/1/counters/link_downed": "1"}, want: []string{"error port-down: Check the cable"},
	},
	{name: "a spare port's virtual functions", machine: "sriov", hardware: firstDown(5), want: []string{"warning port-down: mlx5_0) is DOWN and has never"}},
	{
		name: "the only card is no spare", machine: "roce", hardware: portState(0, 0, simulate.Down), setup: only("ibName=mlx5_0"),
		want: []string{"error port-down"},
	},
	{name: "a rail of a virtual machine is no spare", machine: "azure-nd", hardware: portState(3, 0, simulate.Down), want: []string{"error port-down: hypervisor"}},
	{name: "an excluded card is not judged", machine: "azure-nd", hardware: portState(8, 0, simulate.Down), setup: only("type=infiniband")},
	{name: "all cards excluded", machine: "roce", setup: only("type=efa"), want: []string{"info no-devices: excluded"}},
	{
		name: "a virtual function with no GUID", machine: "sriov", hardware: portState(2, 0, simulate.Down), setup: only("pciFunction=virtual"),
		files: files{cardBus + "/0000:3b:00.2/infiniband/mlx5_2/node_guid": "0000:0000:0000:0000\n"},
		want:  []string{"error port-down: `ip link set ibs1 vf 1 node_guid"},
	},
	{name: "a virtual function with its GUID", machine: "sriov", hardware: portState(2, 0, simulate.Down), want: []string{"error port-down: ibs1 vf 1 state auto"}},
	{name: "an Ethernet virtual function", machine: "sriov", hardware: portState(6, 0, simulate.Down), want: []string{"error port-down: `ip link set ens2v0 up`"}},
	{name: "a ConnectX with no verbs module", machine: "bond", files: files{"sys/class/infiniband": gone}, want: []string{"warning verbs-module-missing: modprobe mlx5_ib"}},
	{
		name: "a ConnectX with RoCE turned off", machine: "bond", files: files{"sys/class/infiniband": gone, "sys/module/mlx5_ib/refcnt": "0"},
		want: []string{"info no-devices"},
	},
	{
		name: "of Broadcom's cards only one can do RDMA", machine: "bond",
		hardware: func(m *simulate.Machine) { m.NICs[0].Driver, m.Others[0].Driver = "bnxt_en", "bnxt_en" },
		files:    files{"sys/class/infiniband": gone, firstCard + "/bnxt_en.rdma.0/uevent": ""},
		want:     []string{"warning verbs-module-missing: bnxt_re is not loaded, so there is no verbs device for 1 Ethernet card (0000:3b:00.0)"},
	},
	{name: "representors", machine: "bond", hardware: switchdev(0, simulate.Active)},
	{name: "a dead uplink", machine: "bond", hardware: switchdev(0, simulate.Down), want: []string{"error port-down: port 1 "}},
	{name: "the uplink comes last", machine: "bond", hardware: switchdev(11, simulate.Active)},
	{name: "a dead uplink comes last", machine: "bond", hardware: switchdev(11, simulate.Down), want: []string{"error port-down: port 12 "}},
	{name: "one slow link", machine: "infiniband", hardware: slowRate(3), want: []string{"warning link-degraded: mlx5_3) is up but degraded: its link runs at 25 Gb/s, and those of like cards at 400"}},
	{name: "a slower board", machine: "roce", hardware: slowRate(0), files: files{firstCard + "/infiniband/mlx5_0/board_id": "MT_2"}},
	{name: "an EFA's rate says nothing", machine: "p4d.24xlarge", hardware: slowRate(0)},
	{
		name: "a narrow PCIe link", machine: "sriov", files: files{firstCard + "/current_link_width": "8"}, setup: only("ibName=mlx5_[01]"),
		want: []string{"warning link-degraded: mlx5_0) is up", "warning link-degraded: mlx5_1) is up but degraded: the PCIe link of 0000:3b:00.0 runs at 16 GT/s x8, and could at 16 GT/s x16"},
	},
	{name: "a card that is faster than its slot", machine: "sriov", files: files{firstCard + "/max_link_speed": "32.0 GT/s PCIe"}},
	{name: "a link of unknown width", machine: "sriov", files: files{firstCard + "/max_link_width": "255", cardBus + "/max_link_width": gone}},
	{
		name: "a slow link above the switch", machine: "infiniband", setup: only("ibName=mlx5_0"),
		files: files{
			firstSwitch + "/current_link_speed": "2.5 GT/s PCIe", firstSwitch + "/current_link_width": "16",
			firstSwitch + "/max_link_speed": "32.0 GT/s PCIe", firstSwitch + "/max_link_width": "16",
		},
		want: []string{"warning link-degraded: 0000:11:00.0 runs at 2.5 GT/s x16"},
	},
	{
		name: "symbol errors at their maximum", machine: "sriov", files: files{firstCard + "/infiniband/mlx5_0/ports/1/counters/symbol_error": "65535"},
		want: []string{"warning link-degraded: perfquery"},
	},
	{name: "NVLink managers are no fault", machine: "p6-b200.48xlarge", setup: expect(9), want: []string{"error too-few-devices: 8 of 9"}},
	{
		name: "no neuron module", machine: "trn1.32xlarge", hardware: func(m *simulate.Machine) { m.Neurons = 14 }, setup: servingNeuron,
		want: []string{"error driver-not-bound: neuron-14 is unusable: /sys/class/neuron_device has no neuron14; is the neuron module loaded? (likewise neuron-15)"},
	},
	{
		name: "no neuron module, and another driver serves them", machine: "inf1.2xlarge", hardware: func(m *simulate.Machine) { m.Neurons = 0 },
		want: []string{"info no-devices", "warning driver-not-bound: modprobe neuron"},
	},
	{name: "Neuron node missing", machine: "inf1.2xlarge", files: files{"dev/neuron0": gone}, want: []string{"info no-devices", "warning device-node-missing: /dev/neuronN"}},
	{name: "Neuron node with other numbers", machine: "inf1.2xlarge", files: files{"dev/neuron0": "9:0"}, want: []string{"info no-devices", "warning device-node-mismatch: 9:0"}},
	{
		name: "Neuron numbers unreadable", machine: "inf1.2xlarge", files: files{"sys/devices/virtual/neuron_device/neuron0/dev": "?"},
		want: []string{"info no-devices", "warning device-unreadable: neuron-0"},
	},
	{
		name: "a spec from before the neuron module was loaded again", machine: "inf1.2xlarge",
		files: files{"run/cdi/fabricwire.yaml": "{kind: fabricwire.io/device, devices: [{name: neuron-0, containerEdits: {deviceNodes: [{path: /dev/neuron0, major: 9}]}}]}"},
		want:  []string{"info no-devices", "error stale-cdi-spec: /dev/neuron0 (9:0), which is now 243:0"},
	},
}
