package simulate

import "fmt"

// The c5n, g6 and p machines have the addresses, bridges, ids and NUMA nodes of the EFAs
// and accelerators in the hwloc captures that ai-dynamo/nixl publishes
// (Apache-2.0). Link rates, firmware and node numbers are not in those captures.
// There is no capture of a p4de, which is taken to be a p4d with other GPUs.
var catalogue = map[string]func() Machine{
	"c5n.18xlarge":     c5n,
	"g6.48xlarge":      g6,
	"p4d.24xlarge":     func() Machine { return p4(0x20b0) },
	"p4de.24xlarge":    func() Machine { return p4(0x20b2) },
	"p5.48xlarge":      p5,
	"p5en.48xlarge":    p5en,
	"p6-b200.48xlarge": p6,
	"inf1.2xlarge":     inf1,
	"trn1.32xlarge":    trn1,
	"trn2.48xlarge":    trn2,
	"infiniband":       infiniband,
	"roce":             roce,
	"azure-nd":         azureND,
	"sriov":            sriov,
	"bond":             bond,
}

const (
	amazon   = 0x1d0f
	nvidia   = 0x10de
	mellanox = 0x15b3

	rate100 = "100 Gb/sec (4X EDR)"
	rate200 = "200 Gb/sec (4X HDR)"
	rate400 = "400 Gb/sec (8X HDR)"
)

func address(bus, slot, function int) string {
	return fmt.Sprintf("0000:%02x:%02x.%d", bus, slot, function)
}

// onRoot is a function that sits directly on a root bus.
func onRoot(root, slot, numa int) Function {
	return Function{Address: address(root, slot, 0), Parent: fmt.Sprintf("pci0000:%02x", root), NUMANode: numa}
}

// behindPort is the function on the bus that follows a root with a single port.
func behindPort(root, numa int) Function {
	return Function{Address: address(root+1, 0, 0), Parent: onRoot(root, 0, numa).Parent + "/" + address(root, 0, 0), NUMANode: numa}
}

// behindSwitch is the function on bus, behind a downstream port of the
// switch below root. Port 0 is 01.0.
func behindSwitch(root, port, bus, numa int) Function {
	upstream := behindPort(root, numa)
	parent := upstream.Parent + "/" + upstream.Address + "/" + address(root+2, 1+port/8, port%8)
	return Function{Address: address(bus, 0, 0), Parent: parent, NUMANode: numa}
}

// udevName is the name that rdma-core's udev rule derives from the address.
func udevName(prefix string, f Function) string {
	var bus, slot int
	_, _ = fmt.Sscanf(f.Address, "0000:%x:%x", &bus, &slot)
	return fmt.Sprintf("%sp%ds%d", prefix, bus, slot)
}

func (m *Machine) addEFA(f Function, id uint32, rate string) {
	f.Vendor, f.Device, f.Class, f.Driver = amazon, id, 0x020000, "efa"
	m.NICs = append(m.NICs, NIC{
		Function: f, IBName: udevName("rdma", f),
		Ports: []Port{{LinkLayer: "Unknown", State: Active, Rate: rate}},
	})
}

func (m *Machine) addGPU(f Function, id uint32) {
	f.Vendor, f.Device, f.Class, f.Driver = nvidia, id, 0x030200, "nvidia"
	m.Others = append(m.Others, f)
}

func (m *Machine) addConnectX(f Function, id, class uint32, ibName string, ports ...Port) {
	f.Vendor, f.Device, f.Class, f.Driver = mellanox, id, class, "mlx5_core"
	m.NICs = append(m.NICs, NIC{Function: f, IBName: ibName, Firmware: "28.39.3004", Ports: ports})
}

// ec2 starts a machine with two functions that discovery must pass over: the
// console's VGA, and the ENA that carries IP.
func ec2(ena Function) Machine {
	vga := onRoot(0, 3, -1)
	vga.Vendor, vga.Device, vga.Class = amazon, 0x1111, 0x030000
	ena.Vendor, ena.Device, ena.Class, ena.Driver = amazon, 0xec20, 0x020000, "ena"
	return Machine{Others: []Function{vga, ena}}
}

// firstENA is behind downstream port 00.0 of the switch below root.
func firstENA(root int) Function {
	f := behindPort(root, 0)
	f.Parent += "/" + f.Address + "/" + address(root+2, 0, 0)
	f.Address = address(root+3, 0, 0)
	return f
}

func c5n() Machine {
	m := ec2(onRoot(0, 5, -1))
	m.addEFA(onRoot(0, 0x1f, -1), 0xefa0, rate100)
	return m
}

func g6() Machine {
	m := ec2(firstENA(0x84))
	m.addEFA(behindSwitch(0x84, 7, 0x96, 0), 0xefa1, rate100)
	for numa, first := range []int{0x9e, 0xad} {
		for i := range 4 {
			m.addGPU(behindPort(first+2*i, numa), 0x27b8)
		}
	}
	return m
}

// p4 takes the id of its A100s, in whose memory p4d and p4de differ.
func p4(gpu uint32) Machine {
	m := ec2(onRoot(0x10, 0, 0))
	for i, root := range []int{0x10, 0x20, 0x90, 0xa0} {
		m.addEFA(onRoot(root, 0x1b, i/2), 0xefa0, rate100)
		m.addGPU(onRoot(root, 0x1c, i/2), gpu)
		m.addGPU(onRoot(root, 0x1d, i/2), gpu)
	}
	return m
}

func p5() Machine {
	m := ec2(firstENA(0x44))
	for i := range 8 {
		root := 0x44 + 0x11*i
		at := func(port int) Function { return behindSwitch(root, port, root+11+port, i/4) }
		for port := range 4 {
			m.addEFA(at(port), 0xefa1, rate100)
		}
		m.addGPU(at(4), 0x2330)
	}
	return m
}

func p5en() Machine {
	m := ec2(firstENA(0x44))
	for i := range 4 {
		root := 0x44 + 0x19*i
		at := func(port int) Function { return behindSwitch(root, 6+port, root+17+port, i/2) }
		for port := range 4 {
			m.addEFA(at(port), 0xefa2, rate200)
		}
		m.addGPU(at(4), 0x2335)
		m.addGPU(at(5), 0x2335)
	}
	return m
}

func p6() Machine {
	m := ec2(firstENA(0x44))
	for i, root := range []int{0x44, 0x55, 0x66, 0x79} {
		port := -1
		next := func() Function {
			port++
			return behindSwitch(root, port, root+11+port, i/2)
		}
		m.addEFA(next(), 0xefa3, rate400)
		m.addEFA(next(), 0xefa3, rate400)
		if root == 0x66 {
			for range 2 {
				f := next()
				f.VPD = "\x82\x0a\x00ConnectX-7\x90\x10\x00VA\x0dSMDL=SW_MNG \x78"
				m.addConnectX(f, 0x1021, 0x020700, udevName("ib", f)+"f0", Port{LinkLayer: "InfiniBand", State: Active, Rate: rate100})
			}
		}
		m.addGPU(next(), 0x2901)
		m.addGPU(next(), 0x2901)
	}
	return m
}

// infiniband has enough cards for mlx5_1 to stand beside mlx5_11.
func infiniband() Machine {
	m := Machine{RDMACM: true}
	for i := range 4 {
		root := 0x10 + 0x20*i
		at := func(port int) Function { return behindSwitch(root, port, root+3+port, i/2) }
		for port := range 3 {
			n, f := len(m.NICs), at(port)
			f.VPD, f.Link = "\x82\x0a\x00ConnectX-7\x78", PCIeLink{GTs: 32, Lanes: 16}
			m.addConnectX(f, 0x1021, 0x020700, fmt.Sprintf("mlx5_%d", n),
				Port{LinkLayer: "InfiniBand", State: Active, Rate: "400 Gb/sec (4X NDR)", Netdev: fmt.Sprintf("ib%d", n)})
		}
		m.addGPU(at(3), 0x2330)
	}
	return m
}

// roce has both kinds of dual-port card: one function for each port, and one for both.
func roce() Machine {
	m := Machine{RDMACM: true}
	port := func(netdev, rate string) Port {
		return Port{LinkLayer: "Ethernet", State: Active, Rate: rate, Netdev: netdev}
	}
	for i := range 2 {
		f := behindPort(0x3a, 0)
		f.Address = address(0x3b, 0, i)
		m.addConnectX(f, 0x101d, 0x020000, fmt.Sprintf("mlx5_%d", i), port(fmt.Sprintf("ens1f%dnp%d", i, i), rate100))
	}
	const rate40 = "40 Gb/sec (4X QDR)"
	m.addConnectX(behindPort(0xae, 1), 0x1007, 0x020000, "mlx4_0", port("ens2", rate40), port("ens2d1", rate40))
	m.NICs[2].Driver, m.NICs[2].Firmware = "mlx4_core", "2.42.5000"
	return m
}
