package align

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
)

// The DRA drivers of GPUs. Each has a DeviceClass of its own name.
const (
	NVIDIA = "gpu.nvidia.com"
	AMD    = "gpu.amd.com"
)

func driverOfGPU(pci device.PCI) string {
	const amd = "0x1002"
	if pci.VendorID == amd {
		return AMD
	}
	return NVIDIA
}

// chooseFabric leaves the planner one type of card. Peers on different fabrics cannot reach each other, and the class of
// RDMA cards holds them all, such as a cloud machine's InfiniBand and its Ethernet front end.
func (p *planner) chooseFabric() error {
	fabric := string(p.Fabric)
	if fabric == "" && len(p.machine.devices[EFA]) > 0 {
		fabric = string(device.EFA)
	}
	fabric = cmp.Or(fabric, strongest(p.machine.devices[rdma]))
	p.nic = Kind(api.ClassOf(device.Type(fabric)))
	p.keepOnly(p.nic, fabric)
	if p.Fabric != "" && len(p.machine.devices[p.nic]) == 0 {
		return fmt.Errorf("the machine has no usable card of type %s", fabric)
	}
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(p.machine.varieties[p.nic])), func(other string) bool { return other == fabric })
	if len(others) == 0 {
		return nil
	}
	p.onlyType = fabric
	if p.Fabric == "" {
		p.caveat("the claims take only %s cards, since a job cannot mix fabrics; the machine also has %s, which --fabric would choose",
			fabric, strings.Join(others, " and "))
	}
	return nil
}

// chooseAccelerators leaves the planner the accelerators of one driver, and names their class.
func (p *planner) chooseAccelerators() error {
	driver := p.Driver
	if p.Kind == GPU && (p.Wish.AcceleratorClass == NVIDIA || p.Wish.AcceleratorClass == AMD) {
		driver = cmp.Or(driver, p.Wish.AcceleratorClass)
	}
	if len(p.machine.devices[p.Kind]) == 0 {
		return fmt.Errorf("the machine has no %ss%s", kinds[p.Kind].noun, p.machine.hint)
	}
	driver = cmp.Or(driver, strongest(p.machine.devices[p.Kind]))
	if p.keepOnly(p.Kind, driver); len(p.machine.devices[p.Kind]) == 0 {
		return fmt.Errorf("the machine has no %ss of %s", kinds[p.Kind].noun, driver)
	}
	p.Plan.AcceleratorClass = cmp.Or(p.Wish.AcceleratorClass, driver)
	return nil
}

// keepOnly gives the planner a copy of its machine whose devices of a kind are all of one variety.
func (p *planner) keepOnly(kind Kind, variety string) {
	narrowed := *p.machine
	narrowed.devices = maps.Clone(narrowed.devices)
	narrowed.devices[kind] = slices.DeleteFunc(slices.Clone(narrowed.devices[kind]), func(u unit) bool { return u.variety != variety })
	p.machine = &narrowed
}

// strongest returns the variety with the most bandwidth, or else the most devices. Of equals, InfiniBand goes before
// RoCE, and NVIDIA's GPU before AMD's, which may be the processor's own.
func strongest(units []unit) string {
	rates, counts := map[string]int{}, map[string]int{}
	for _, u := range units {
		rates[u.variety] += u.rateGbps
		counts[u.variety]++
	}
	if len(counts) == 0 {
		return ""
	}
	preferred := []string{NVIDIA, string(device.RoCE), string(device.InfiniBand)}
	return slices.MaxFunc(slices.Sorted(maps.Keys(counts)), func(a, b string) int {
		return cmp.Or(cmp.Compare(rates[a], rates[b]), cmp.Compare(counts[a], counts[b]), cmp.Compare(slices.Index(preferred, a), slices.Index(preferred, b)))
	})
}
