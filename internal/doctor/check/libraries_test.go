package check

import (
	"io/fs"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit/elftest"
)

type (
	library = elftest.Library
	needs   = []library
)

const (
	awsDir    = "opt/amazon/efa/lib/"
	pluginDir = "opt/amazon/ofi-nccl/lib/"
	packages  = "usr/local/lib/python3.12/dist-packages/"
	wheelDir  = packages + "nvidia/nccl/lib/"
)

func libibverbs(release, prefix string) library {
	suffix := "lib%s-rdmav" + release + ".so"
	return library{
		Soname: verbsName, Version: "IBVERBS_PRIVATE_" + release,
		// In Debian's build, a table of jumps runs up to one of the strings.
		Texts: []string{"/{\xff{" + suffix, "\xff{" + prefix + "/" + libDir + "libibverbs/" + suffix, "\xff{" + prefix + "/etc/libibverbs.d"},
	}
}

func libnccl(version string, interfaces ...string) library {
	return library{Soname: ncclName, Texts: append(interfaces, "NCCL version "+version+"+cuda12.4")}
}

func libplugin(change func(*library)) library {
	l := library{Soname: defaultPlugin, Needs: needs{libfabric}, Texts: []string{"fi_getinfo"}, Symbols: []string{"ncclNetPlugin_v6", "ncclNetPlugin_v8"}}
	change(&l)
	return l
}

var (
	verbs34   = libibverbs("34", "")
	libefa    = library{Soname: "libefa.so.1", Needs: needs{verbs34}}
	libmlx5   = library{Soname: "libmlx5.so.1", Needs: needs{verbs34}}
	libfabric = library{Soname: libfabricName, Needs: needs{libefa, verbs34}, Texts: []string{
		"efadv_query_device", "Not an EFA device", "FI_EFA_IFACE", "use_huge_page", "FI_EFA_MTU_SIZE",
	}}
	oldLibfabric = library{Soname: libfabricName, Needs: libfabric.Needs, Texts: libfabric.Texts[:1]}
	tcpLibfabric = library{Soname: libfabricName}
	libcudart    = library{Soname: "libcudart.so.12"}

	newNCCL    = libnccl("2.27.3", "ncclNetPlugin_v8", "ncclNetPlugin_v10")
	oldNCCL    = libnccl("2.18.5", "ncclNetPlugin_v6")
	ofiPlugin  = libplugin(func(*library) {})
	cudaPlugin = libplugin(func(l *library) { l.Needs = needs{libfabric, libcudart} })
	p5Plugin   = libplugin(func(l *library) { l.Texts = []string{"fi_getinfo", "p5.48xl-topo.xml"} })
	hpcxPlugin = library{Soname: defaultPlugin, Needs: needs{verbs34}, Symbols: []string{"ncclNetPlugin_v8"}}

	withNCCL  = installed(libDir, newNCCL)
	ofiSuffix = installedAs(libDir+"libnccl-net-ofi.so", ofiPlugin)
)

func installedAs(name string, l library) func(*pod) {
	return func(p *pod) { p.write(name, string(l.Build(p.t))) }
}

func installed(dir string, libraries ...library) func(*pod) {
	return func(p *pod) {
		for _, l := range libraries {
			installedAs(dir+l.Soname, l)(p)
		}
	}
}

func withRDMACore(p *pod) {
	installed(libDir, library{Soname: "libc.so.6"}, verbs34, libefa, libmlx5)(p)
	for _, provider := range []string{"efa", "mlx5"} {
		p.files[libDir+"libibverbs/lib"+provider+"-rdmav34.so"] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("../lib" + provider + ".so.1")}
		p.write("etc/libibverbs.d/"+provider+".driver", "# a comment\n\tdriver  "+provider+"\n")
	}
}

// roceBeside adds a soft-RoCE device to the machine, and its node to the container.
func roceBeside(p *pod) {
	p.machine.NICs = append(p.machine.NICs, simulate.NIC{
		IBName: "rxe0", Verbs: 9, Ports: []simulate.Port{{LinkLayer: "Ethernet", State: "4: ACTIVE", Netdev: "eth0"}},
	})
	for name, file := range p.machine.FS() {
		if p.files[name] == nil && name[:3] == "sys" {
			p.files[name] = file
		}
	}
	p.write("dev/infiniband/uverbs9", "231:201")
	installedAs(libDir+"libibverbs/librxe-rdmav34.so", library{Needs: needs{verbs34}, Soname: "librxe-rdmav34.so"})(p)
	p.write("etc/libibverbs.d/rxe.driver", "driver rxe")
}

func plugin(name string) func(*pod)     { return withEnv("NCCL_NET_PLUGIN", name) }
func libraryPath(dir string) func(*pod) { return withEnv("LD_LIBRARY_PATH", "/nowhere:/"+dir) }

const (
	noProvider = "error provider-missing: "
	noPlugin   = "error nccl-plugin-missing: "
	foreign    = "warning foreign-nodes"
)

var libraryCases = []testCase{
	{"the driver's own image", "", changes{without("usr")}, []string{"info not-checked: provider libraries"}},
	{"no libefa", "", changes{without(libDir + "libefa")}, []string{noProvider + "libefa-rdmav34.so"}},
	{"no rdma-core", "roce", changes{without(libDir + "libibverbs")}, []string{noProvider + "libibverbs.so.1 is not on"}},
	{"an empty file for libmlx5", "roce", changes{with(libDir+"libmlx5.so.1", "")}, []string{noProvider + "is no shared library"}},
	{"a provider by variable", "roce", changes{without(libDir + "libmlx5"), installedAs("x/libmlx5-rdmav34.so", libmlx5), libraryPath("x")}, nil},
	{"an older libibverbs first", "roce", changes{installed("old/", libibverbs("22", "")), libraryPath("old")}, []string{noProvider + "libmlx5-rdmav22.so"}},
	{"a provider renamed to fit", "roce", changes{installed(libDir, libibverbs("22", "")), installedAs(libDir+"libmlx5-rdmav22.so", libmlx5)}, []string{noProvider + "IBVERBS_PRIVATE_34"}},
	{"no libibverbs.d", "roce", changes{without("etc")}, []string{noProvider + "/etc/libibverbs.d"}},
	{"libibverbs.d saved on Windows", "roce", changes{with("etc/libibverbs.d/mlx5.driver", "driver mlx5\r\n")}, []string{noProvider + "line ends"}},
	{"no libibverbs.d, and libfabric brings libefa", "", changes{without("etc")}, []string{"warning provider-missing: only programs that use libfabric"}},
	{"providers named by variable", "roce", changes{without("etc"), withEnv("IBV_DRIVERS", "efa;/"+libDir+"libibverbs/libmlx5")}, nil},
	{"a libibverbs with a directory of its own", "roce", changes{installed(libDir, libibverbs("34", "/opt/x"))}, []string{noProvider + "/opt/x/etc/libibverbs.d"}},
	{"a provider built in", "roce", changes{without("etc"), installed(libDir, library{Soname: verbsName, Texts: verbs34.Texts, Symbols: []string{"verbs_provider_mlx5"}})}, nil},
	{"a libibverbs of an unknown kind", "roce", changes{installed(libDir, library{Soname: verbsName})}, []string{"info not-checked: is not known"}},

	{"no libfabric", "", changes{without(libDir + "libfabric")}, []string{"warning libfabric-missing"}},
	{"libfabric in conda", "", changes{without(libDir + "libfabric"), installed("env/lib/", libfabric), withEnv("CONDA_PREFIX", "/env")}, nil},
	{"libfabric without EFA", "", changes{installed(libDir, tcpLibfabric)}, []string{"error libfabric-missing: without the efa provider"}},
	{"AWS's libfabric beside that", "", changes{installed(libDir, tcpLibfabric), installed(awsDir, libfabric)}, nil},
	{"and behind it", "", changes{installed(libDir, tcpLibfabric), installed(awsDir, libfabric), libraryPath(libDir)}, []string{"error libfabric-missing"}},
	{"EFA as libfabric's plugin", "", changes{installed(libDir, tcpLibfabric), installedAs(libDir+"libfabric/libefa-fi.so", libfabric)}, nil},
	{"a foreign RoCE node", "", changes{roceBeside}, []string{foreign}},
	{"a denied one", "", changes{roceBeside, failing("uverbs9", unix.EPERM)}, []string{"error node-not-openable: uverbs9", foreign}},
	{"a denied one that has no provider", "", changes{roceBeside, failing("uverbs9", unix.EPERM), without("etc/libibverbs.d/rxe")}, []string{foreign}},
	{"an old libfabric", "", changes{installed(libDir, oldLibfabric), withEnv("FI_EFA_IFACE", "efa_9")}, nil},
	{"an old libfabric beside RoCE", "", changes{roceBeside, installed(libDir, oldLibfabric)}, []string{foreign, "error libfabric-drops-efa: uverbs9"}},

	{"NCCL alone", "", changes{withNCCL}, []string{noPlugin + "EFA installer"}},
	{"NCCL needs no plugin for RoCE", "roce", changes{withNCCL}, nil},
	{"NCCL with its plugin", "", changes{installed(libDir, newNCCL, ofiPlugin)}, nil},
	{"a plugin off the path", "", changes{withNCCL, installed(pluginDir, ofiPlugin)}, []string{noPlugin + "Put /opt/amazon/ofi-nccl/lib first in LD_LIBRARY_PATH."}},
	{"a plugin only in ld.so.conf", "", changes{withNCCL, installed(pluginDir, ofiPlugin), with("etc/ld.so.conf", "/"+pluginDir)}, []string{noPlugin}},
	{"a plugin put on the path", "", changes{withNCCL, installed(pluginDir, ofiPlugin), libraryPath(pluginDir)}, nil},
	{"a suffix that nothing names", "", changes{withNCCL, ofiSuffix}, []string{noPlugin + "set NCCL_NET_PLUGIN=ofi."}},
	{"a suffix", "", changes{withNCCL, ofiSuffix, plugin("ofi")}, nil},
	{"a suffix in nccl.conf", "", changes{withNCCL, ofiSuffix, with("etc/nccl.conf", "#NCCL_NET_PLUGIN=a\r\nNCCL_NET_PLUGIN=ofi\nNCCL_NET_PLUGIN=b")}, nil},
	{"nccl.conf saved on Windows", "", changes{withNCCL, ofiSuffix, with("etc/nccl.conf", "NCCL_NET_PLUGIN=ofi\r\n")}, []string{noPlugin + "Save /etc/nccl.conf with Unix line ends"}},
	{"a variable over nccl.conf", "", changes{withNCCL, ofiSuffix, with("etc/nccl.conf", "NCCL_NET_PLUGIN=none\r\n"), plugin("ofi")}, nil},
	{"a name", "", changes{withNCCL, ofiSuffix, plugin("libnccl-net-ofi.so")}, nil},
	{"a list", "", changes{installed(libDir, newNCCL, hpcxPlugin), ofiSuffix, plugin("spcx,libnccl-net.so,ofi")}, nil},
	{"a path", "", changes{withNCCL, installed(pluginDir, ofiPlugin), plugin("/" + pluginDir + defaultPlugin)}, nil},
	{"a path to nothing", "", changes{installed(libDir, newNCCL, ofiPlugin), plugin("/gone/libnccl-net.so")}, []string{noPlugin + "unset NCCL_NET_PLUGIN"}},
	{"a path that an old NCCL takes for a suffix", "", changes{installed(libDir, oldNCCL, ofiPlugin), plugin("/" + libDir + defaultPlugin)}, []string{noPlugin + "libnccl-net-/usr"}},
	{"an empty name", "", changes{installed(libDir, newNCCL, ofiPlugin), plugin("")}, []string{noPlugin + "empty"}},
	{"an empty name for an old NCCL", "", changes{installed(libDir, oldNCCL, ofiPlugin), plugin("")}, nil},
	{"none", "", changes{withNCCL, with("etc/nccl.conf", "NCCL_NET_PLUGIN=none")}, []string{"error transport-disabled: in /etc/nccl.conf"}},
	{"HPC-X's plugin first", "", changes{installed(libDir, newNCCL, ofiPlugin), installed("hpcx/", hpcxPlugin), libraryPath("hpcx")}, []string{noPlugin + "/hpcx/libnccl-net.so does not use libfabric"}},
	{"a plugin that is too old", "", changes{installed(libDir, libnccl("2.40.1", "ncclNetPlugin_v14"), ofiPlugin)}, []string{noPlugin + "no version of the interface"}},
	{"a plugin that lacks a library", "", changes{installed(libDir, newNCCL, cudaPlugin)}, []string{noPlugin + "needs libcudart.so.12"}},
	{"a plugin with a libfabric of its own", "", changes{
		installed(libDir, newNCCL, libplugin(func(l *library) { l.RunPath = "/own" })), installed("own/", tcpLibfabric),
	}, []string{"error libfabric-missing: /own/libfabric.so.1"}},
	{"a wheel alone", "", changes{installed(wheelDir, newNCCL)}, []string{noPlugin + wheelDir}},
	{"a wheel in a virtual environment", "", changes{installed("v/lib/python3.9/site-packages/nvidia/nccl/lib/", newNCCL), withEnv("PATH", "/v/bin/:/bin")}, []string{noPlugin + "/v/lib"}},
	{"wheels that bring CUDA", "", changes{installed(wheelDir, newNCCL), installed(packages+"nvidia/cuda_runtime/lib/", libcudart), installed(libDir, cudaPlugin)}, nil},
	{"conda's plugin beside a wheel", "", changes{
		installed("opt/conda/lib/python3.11/site-packages/nvidia/nccl/lib/", newNCCL), installed("opt/conda/lib/", ofiPlugin), with("opt/conda/conda-meta/history", ""),
	}, nil},
	{"one NCCL of two", "", changes{installed(wheelDir, newNCCL), installed(libDir, oldNCCL), ofiSuffix, plugin("libnccl-net-ofi.so")}, []string{"warning nccl-plugin-missing: not affected"}},
	{"GPUs and no NCCL in sight", "", changes{nvidia(0, 1)}, []string{"info not-checked: NCCL's plugin"}},
	{"an old plugin on part of a p5", "p5.48xlarge", changes{installed(libDir, newNCCL, p5Plugin)}, []string{"warning nccl-plugin-old"}},
	{"an old plugin on a whole p5", "p5.48xlarge", changes{installed(libDir, newNCCL, p5Plugin), limitOf(upTo(32)...)}, nil},
	{"an old plugin on a p4d", "", changes{installed(libDir, newNCCL, p5Plugin)}, nil},
	{"a new plugin on part of a p5", "p5.48xlarge", changes{installed(libDir, newNCCL, ofiPlugin)}, nil},
}
