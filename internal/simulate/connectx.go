package simulate

import "fmt"

// These machines follow public descriptions and the mlx5 driver's source. Their addresses are made up.

const (
	connectX7, connectX6Dx, connectXVirtual, connectX5Virtual = 0x1021, 0x101d, 0x101e, 0x101a
	ethernetClass, infinibandClass                            = 0x020000, 0x020700

	rateNDR = "400 Gb/sec (4X NDR)"
)

// azureND is like Azure's ND H100 v5. Hyper-V gives each function a PCI domain of its own, and the virtual function of the
// front-end network is an active verbs device beside the fabric's eight.
func azureND() Machine {
	m := Machine{RDMACM: true}
	passedThrough := func(domain, numa int) Function {
		const vmbus = "LNXSYSTM:00/LNXSYBUS:00/ACPI0004:00/VMBUS:00"
		return Function{
			Address:  fmt.Sprintf("%04x:00:00.0", domain),
			Parent:   fmt.Sprintf("%s/00000000-%04x-0000-3130-444532304235/pci%04[2]x:00", vmbus, domain),
			NUMANode: numa,
		}
	}
	for i := range 8 {
		m.addGPU(passedThrough(1+i, i/4), 0x2330)
		m.addConnectX(passedThrough(0x101+i, i/4), connectXVirtual, infinibandClass, fmt.Sprintf("mlx5_ib%d", i),
			Port{LinkLayer: "InfiniBand", State: Active, Rate: rateNDR, Netdev: fmt.Sprintf("ib%d", i), PKeys: []string{"0x8012", "0x7fff"}})
	}
	m.addConnectX(passedThrough(0x7870, 0), connectX5Virtual, ethernetClass, "mlx5_an0",
		Port{LinkLayer: "Ethernet", State: Active, Rate: rate100, Netdev: "eth0"})
	return m
}

// sriov has an InfiniBand card and an Ethernet card, each with four virtual functions.
func sriov() Machine {
	m := Machine{RDMACM: true}
	for numa, card := range []struct {
		root      int
		id, class uint32
		port      Port
	}{
		{0x3a, connectX7, infinibandClass, Port{LinkLayer: "InfiniBand", State: Active, Rate: rateNDR, Netdev: "ibs1"}},
		{0xae, connectX6Dx, ethernetClass, Port{LinkLayer: "Ethernet", State: Active, Rate: rate100, Netdev: "ens2"}},
	} {
		parent := behindPort(card.root, numa)
		parent.Link = PCIeLink{GTs: 16, Lanes: 16}
		m.addConnectX(parent, card.id, card.class, fmt.Sprintf("mlx5_%d", len(m.NICs)), card.port)
		for i := range 4 {
			f, port := behindPort(card.root, numa), card.port
			f.Address, f.PhysicalFunction, f.VirtualIndex = address(card.root+1, 0, 1+i), parent.Address, i
			port.Netdev += fmt.Sprintf("v%d", i)
			m.addConnectX(f, connectXVirtual, card.class, fmt.Sprintf("mlx5_%d", len(m.NICs)), port)
		}
	}
	return m
}

// bond has both ports of one card in a bond, for which the kernel keeps a single verbs device, on the first function.
func bond() Machine {
	m := Machine{RDMACM: true}
	first := behindPort(0x3a, 0)
	first.Netdev, first.Bond = "ens1f0np0", "bond0"
	m.addConnectX(first, connectX6Dx, ethernetClass, "mlx5_bond_0", Port{LinkLayer: "Ethernet", State: Active, Rate: rate100, Netdev: "bond0"})
	second := m.NICs[0].Function
	second.Address, second.Netdev = address(0x3b, 0, 1), "ens1f1np1"
	m.Others = append(m.Others, second)
	return m
}
