package check

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/output/finding/findingtest"
	"github.com/fabricwire/fabricwire/internal/simulate"
)

// gpusOf returns the GPUs of the pod's machine, in the order of their addresses.
func gpusOf(p *pod) []simulate.Function {
	return slices.DeleteFunc(slices.Clone(p.machine.Others), func(f simulate.Function) bool { return f.Driver != "nvidia" })
}

func sysDir(f simulate.Function) string { return path.Join("sys/devices", f.Parent, f.Address) }

// limitOf gives the pod these of the machine's cards as a device plugin does, with no claim's metadata.
func limitOf(cards ...int) func(*pod) {
	return func(p *pod) {
		p.remove("var")
		p.remove("dev/infiniband")
		for _, card := range cards {
			p.write(fmt.Sprintf("dev/infiniband/uverbs%d", card), "")
		}
	}
}

// nvidia gives the pod these of the machine's GPUs. Their minor numbers run against the order of their addresses.
func nvidia(held ...int) func(*pod) {
	return func(p *pod) {
		gpus := gpusOf(p)
		for i, gpu := range gpus {
			minor := len(gpus) - 1 - i
			p.write("proc/driver/nvidia/gpus/"+gpu.Address+"/information", fmt.Sprintf(
				"Model: \t\t NVIDIA H100 80GB HBM3\nIRQ:   \t\t 10\nBus Location: \t %s\nDevice Minor: \t %d\nGPU Excluded:\t No\n", gpu.Address, minor))
			if slices.Contains(held, i) {
				p.write(fmt.Sprintf("dev/nvidia%d", minor), "")
			}
		}
		for _, shared := range []string{"nvidiactl", "nvidia-uvm", "nvidia-caps/nvidia-cap1"} {
			p.write("dev/"+shared, "")
		}
	}
}

func (p *pod) addRenderNode(minor int, parent string) {
	name := fmt.Sprintf("renderD%d", minor)
	p.write("dev/dri/"+name, "")
	p.files["sys/class/drm/"+name] = &fstest.MapFile{Data: []byte("../../../" + parent + "/drm/" + name), Mode: fs.ModeSymlink}
}

// amd makes the machine's GPUs AMD's, and gives the pod these of them.
func amd(held ...int) func(*pod) {
	return func(p *pod) {
		for i, gpu := range gpusOf(p) {
			p.write(sysDir(gpu)+"/vendor", amdVendor)
			if slices.Contains(held, i) {
				p.addRenderNode(128+8*i, sysDir(gpu))
			}
		}
	}
}

// partitionOf gives the pod the fourth partition of an AMD GPU.
func partitionOf(gpu int) func(*pod) {
	return func(p *pod) {
		amd()(p)
		var bus, slot int
		_, _ = fmt.Sscanf(gpusOf(p)[gpu].Address, "0000:%x:%x", &bus, &slot)
		p.addRenderNode(131+8*gpu, "sys/devices/platform/amdgpu_xcp_2")
		p.write(kfdNodes+"/0/properties", "location_id 0\ndomain 0\ndrm_render_minor 0\n")
		p.write(kfdNodes+"/5/properties", fmt.Sprintf("location_id %d\ndomain 0\ndrm_render_minor %d\n", bus<<8|slot<<3|3, 131+8*gpu))
	}
}

func upTo(n int) (all []int) {
	for i := range n {
		all = append(all, i)
	}
	return all
}

func withRenderNode(parent func(*pod) string) func(*pod) {
	return func(p *pod) { p.addRenderNode(191, parent(p)) }
}

func eachFile(suffix, content string) func(*pod) {
	return func(p *pod) {
		for name := range p.files {
			if strings.HasSuffix(name, suffix) {
				p.write(name, content)
			}
		}
	}
}

const (
	p4d, p5, g6 = "p4d.24xlarge", "p5.48xlarge", "g6.48xlarge"
	notAligned  = "warning gpus-not-aligned: "
	unknown     = "info not-checked: "
)

// A p4d has 2 GPUs and 1 card on each PCIe root, and a p5 has 1 GPU and 4 cards. A g6 has its one card on a root of
// its own, in the NUMA node of its first 4 GPUs.
var alignmentCases = []struct {
	name, machine string
	changes       changes
	want          string
}{
	{"aligned", p5, changes{nvidia(1), limitOf(4, 5, 6, 7)}, ""},
	{"aligned, with a part of the group's cards", p5, changes{nvidia(0, 1), limitOf(0, 4)}, ""},
	{"aligned by a claim", p4d, changes{nvidia(1)}, ""},
	{"the whole node", p5, changes{nvidia(upTo(8)...), limitOf(upTo(32)...)}, ""},
	{"the whole node, with a GPU far from every card", g6, changes{nvidia(upTo(8)...), limitOf(0)}, ""},
	{"the whole node, with a dead card", p4d, changes{nvidia(upTo(8)...), limitOf(0, 1, 2), eachFile("rdmap160s27/ports/1/state", "1: DOWN")}, ""},
	{"every card for one GPU", p4d, changes{nvidia(3), limitOf(0, 1, 2, 3)}, ""},
	{"no GPU", p4d, changes{nvidia(), limitOf(2)}, ""},
	{"no card", p4d, changes{nvidia(2), limitOf()}, ""},
	{"no group in common on the machine", g6, changes{nvidia(7), limitOf(0), eachFile("/numa_node", "-1")}, ""},
	{"one group for all", g6, changes{nvidia(7), limitOf(0), eachFile("/numa_node", "0")}, ""},
	{"the same NUMA node", g6, changes{nvidia(3), limitOf(0)}, ""},

	{"another root", p4d, changes{nvidia(2), limitOf(0)}, notAligned + "no card in the PCIe root of GPU 0000:20:1c.0; it has no GPU in the PCIe root of rdmap16s27"},
	{"another root, by a claim", p4d, changes{nvidia(2)}, notAligned + "fabricwire migrate --align"},
	{"one GPU of two", p4d, changes{nvidia(1, 2), limitOf(0)}, notAligned + "them: it has no card in the PCIe root of GPU 0000:20:1c.0\n"},
	{"three cards of four", p5, changes{nvidia(0), limitOf(3, 4, 5, 6)}, notAligned + "them: it has no GPU in the PCIe root of rdmap96s0, rdmap97s0"},
	{"every GPU and one group's cards", p5, changes{nvidia(upTo(8)...), limitOf(0, 1, 2, 3)}, notAligned + "0000:64:00.0"},
	{"another NUMA node", g6, changes{nvidia(4), limitOf(0)}, notAligned + "no card in the NUMA node of GPU 0000:ae:00.0"},
	{"InfiniBand", "infiniband", changes{nvidia(1), limitOf(0)}, notAligned + "mlx5_0"},
	{"a renamed node", p4d, changes{nvidia(), limitOf(0), func(p *pod) {
		p.files["dev/nvidia7"] = &fstest.MapFile{Mode: fs.ModeDevice | fs.ModeCharDevice, Sys: &syscall.Stat_t{Rdev: unix.Mkdev(195, 0)}}
	}}, notAligned + "0000:a0:1d.0"},
	{"NVIDIA's render nodes", p4d, changes{nvidia(0), limitOf(0), withRenderNode(func(p *pod) string { return sysDir(gpusOf(p)[7]) })}, ""},

	{"AMD, aligned", p4d, changes{amd(2, 3), limitOf(1)}, ""},
	{"AMD, another root", p4d, changes{amd(2), limitOf(0)}, notAligned + "0000:20:1c.0"},
	{"AMD, a partition, aligned", p4d, changes{partitionOf(3), limitOf(1)}, ""},
	{"AMD, a partition on another root", p4d, changes{partitionOf(3), limitOf(0)}, notAligned + "0000:20:1d.0"},
	{"AMD, a partition not in use", p4d, changes{partitionOf(3), limitOf(1), withRenderNode(func(*pod) string { return "sys/devices/platform/amdgpu_xcp_9" })}, ""},

	{"NVIDIA without procfs", p4d, changes{nvidia(0), without("proc/driver")}, unknown + "which GPU /dev/nvidia7 is"},
	{"NVIDIA with empty information", p4d, changes{nvidia(7), eachFile("/information", "")}, unknown + "which GPU /dev/nvidia0 is"},
	{"a GPU that sysfs lacks", p4d, changes{nvidia(0), without("sys/bus/pci/devices/0000:10:1c.0")}, unknown + "does not list GPU 0000:10:1c.0"},
	{"a GPU without a NUMA node", g6, changes{nvidia(4), eachFile("0000:ae:00.0/numa_node", "-1")}, unknown + "no NUMA node for GPU"},
	{"AMD without its class", p4d, changes{amd(0), without("sys/class/drm")}, unknown + "which GPU /dev/dri/renderD128 is"},
	{"AMD without its topology", p4d, changes{partitionOf(0), without("sys/class/kfd")}, unknown + "which GPU /dev/dri/renderD131 is"},
	{"exclusive netns", p4d, changes{
		nvidia(1, 2), limitOf(0), without("sys/class/infiniband/rdmap32s27"), with("sys/module/ib_core/parameters/netns_mode", "N"),
	}, unknown + "hides its other cards"},
	{"privileged, with a claim", p4d, changes{nvidia(upTo(8)...), secondNode}, unknown + "sees every GPU"},
}

func TestGPUsAndCardsInDifferentGroupsAreNamed(t *testing.T) {
	for _, c := range alignmentCases {
		t.Run(c.name, func(t *testing.T) {
			p := newPod(t, c.machine)
			for _, change := range c.changes {
				change(p)
			}
			got := slices.DeleteFunc(p.check().Findings, func(f finding.Finding) bool {
				return !strings.Contains(f.Message, "GPUs and cards")
			})
			if c.want != "" {
				findingtest.Expect(t, got, c.want)
			} else if len(got) > 0 {
				t.Errorf("want nothing, got:\n%s", findingtest.List(got))
			}
		})
	}
}

func TestASoftwareDeviceIsNotTakenForAligned(t *testing.T) {
	p := newPod(t, "infiniband")
	p.machine.NICs = append(p.machine.NICs, simulate.NIC{
		IBName: "rxe0", Verbs: 12, Ports: []simulate.Port{{LinkLayer: "Ethernet", State: "4: ACTIVE", Netdev: "eth0"}},
	})
	p.files = p.machine.FS()
	nvidia(0)(p)
	limitOf(12)(p)
	report := p.check()
	if got := findingtest.List(report.Findings); !strings.Contains(got, "no PCIe root for rxe0") {
		t.Errorf("got:\n%s", got)
	}
}
