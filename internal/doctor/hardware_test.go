package doctor_test

import (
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
		want: []string{"error port-down", "error too-few-devices: 2 of 3"},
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
