package efa_test

import (
	"fmt"

	"github.com/fabricwire/fabricwire/test/lab/vm"
)

const (
	noHugePages    = "echo 0 > $CGROUP/hugetlb.2MB.max\n"
	noReservations = "echo 0 > $CGROUP/hugetlb.2MB.rsvd.max\n"

	noProviderList = "rm -rf etc/libibverbs.d opt/conda/etc/libibverbs.d"
	// otherVerbs copies the libibverbs of conda-forge's release into Debian's image.
	otherVerbs = "mkdir other; cp /images/libfabric2/opt/conda/lib/libibverbs.so.1 other"
	// moveLibefa puts the library in a directory that only ld.so.conf names.
	moveLibefa = "mkdir moved; mv lib/*/libefa.so.1 moved; rm -f usr/lib/*/libefa.so*; echo /moved > etc/ld.so.conf"
)

// claim returns a script that writes the metadata of a claim for one EFA, which makes the container's other nodes foreign.
func claim(node string) string {
	return fmt.Sprintf(`dir=var/run/kubernetes.io/dra-device-attributes/resourceclaims/claim/request; mkdir -p $dir
cat > $dir/fabricwire.io-metadata.json <<END
{"apiVersion": "metadata.resource.k8s.io/v1beta1", "kind": "DeviceMetadata", "requests": [{"name": "request", "devices": [
  {"name": "efa", "attributes": {"node": {"string": "/dev/infiniband/%s"}, "type": {"string": "efa"}}}]}]}
END
`, node)
}

func env(settings ...string) vm.Container { return vm.Container{Env: settings} }
func setup(script string) vm.Container    { return vm.Container{Setup: script} }
func memlock(bytes uint64) vm.Container   { return vm.Container{Memlock: bytes} }

func hugePageLimit(mebibytes int) vm.Container {
	return setup(fmt.Sprintf("echo %d > $CGROUP/hugetlb.2MB.max", mebibytes<<20))
}

var efaTrials = []trial{
	{name: "sound", quick: true},
	{name: "a claim", Container: setup(claim(efaNode))},
	{name: "its node denied", Container: vm.Container{Denied: []string{efaNode}}, code: "node-not-openable"},
	{name: "a foreign EFA", Container: vm.Container{Nodes: []string{serverNode}, Setup: claim(efaNode)}},
	{name: "a foreign EFA denied", Container: vm.Container{Denied: []string{serverNode}, Setup: claim(efaNode)}, code: "node-not-openable"},
	{name: "a foreign RoCE node denied", Container: vm.Container{Denied: []string{roceNode}, Setup: claim(efaNode)}, code: "node-not-openable", quick: true},
	{name: "one without a provider", Container: vm.Container{Denied: []string{roceNode}, Setup: claim(efaNode) + noProviderList}},
	{name: "a foreign RoCE node", Container: vm.Container{Nodes: []string{roceNode}, Setup: claim(efaNode)}, code: "libfabric-drops-efa", fixedIn2: true},
	{name: "a RoCE node of its own", Container: vm.Container{Nodes: []string{roceNode}}, code: "libfabric-drops-efa", fixedIn2: true, quick: true},

	{name: "FI_EFA_IFACE names its card", Container: env("FI_EFA_IFACE=efa_1")},
	{name: "FI_EFA_IFACE names another", Container: env("FI_EFA_IFACE=efa_0"), code: "card-not-here", newIn2: true},
	{name: "FI_EFA_IFACE is empty", Container: env("FI_EFA_IFACE="), code: "harmful-env", newIn2: true},
	{name: "FI_PROVIDER lists efa", Container: env("FI_PROVIDER=shm,EFA")},
	{name: "FI_PROVIDER is tcp", Container: env("FI_PROVIDER=tcp"), code: "transport-disabled"},
	{name: "FI_PROVIDER is empty", Container: env("FI_PROVIDER="), code: "transport-disabled"},
	{name: "FI_PROVIDER is efa-direct", Container: env("FI_PROVIDER=efa-direct"), code: "transport-disabled"},
	{name: "FI_EFA_MTU_SIZE", Container: env("FI_EFA_MTU_SIZE=8928"), code: "harmful-env", newIn2: true},
	{name: "FI_EFA_SHM_MAX_MEDIUM_SIZE", Container: env("FI_EFA_SHM_MAX_MEDIUM_SIZE=4096"), code: "harmful-env", fixedIn2: true},
	{name: "FI_EFA_USE_DEVICE_RDMA", Container: env("FI_EFA_USE_DEVICE_RDMA=1")},
	{name: "huge pages with fork support", Container: env("FI_EFA_USE_HUGE_PAGE=1", "FI_EFA_FORK_SAFE=1", "RDMAV_FORK_SAFE=1")},
	{name: "settings for other cards", Container: env("NCCL_IB_HCA=mlx5", "UCX_NET_DEVICES=mlx5_0:1")},

	{name: "8 MiB of memlock", Container: memlock(8 << 20), code: "memlock-low"},
	{name: "105 MiB of memlock", Container: memlock(105 << 20), code: "memlock-low", quick: true},
	{name: "106 MiB of memlock", Container: memlock(106 << 20), only: vm.Libfabric1},
	{name: "96 MiB and a short queue", Container: vm.Container{Memlock: 96 << 20, Env: []string{"FI_EFA_RX_SIZE=2048"}}},
	// On libfabric 2, fi_pingpong cannot be given one size, and registers 12 MiB of its own.
	{name: "119 MiB of memlock", Container: memlock(119 << 20), only: vm.Libfabric2},

	{name: "no list of providers", Container: setup(noProviderList)},
	{name: "no libefa", Container: setup("find . -name 'libefa*' | xargs rm"), code: "provider-missing"},
	{name: "libefa only in ld.so.conf", Container: setup(moveLibefa), code: "libfabric-missing", only: vm.Libfabric1},
	{name: "libefa by LD_LIBRARY_PATH", Container: vm.Container{Setup: moveLibefa, Env: []string{"LD_LIBRARY_PATH=/moved"}}, only: vm.Libfabric1},
	{name: "another release's libibverbs", Container: vm.Container{Setup: otherVerbs, Env: []string{"LD_LIBRARY_PATH=/other"}}, code: "provider-missing", only: vm.Libfabric1},
}

// hugePageTrials are for nodes with that many free pages.
var hugePageTrials = []struct {
	pages  int
	trials []trial
}{
	{0, []trial{{name: "none free and none allowed", Container: setup(noHugePages)}}},
	{8, []trial{{name: "a few free and none allowed", Container: setup(noHugePages)}}},
	{24, []trial{{name: "free for one pool and none allowed", Container: setup(noHugePages), code: "huge-pages-unavailable"}}},
	{64, []trial{
		{name: "none allowed", Container: setup(noHugePages), code: "huge-pages-unavailable", quick: true},
		{name: "106 MiB allowed", Container: hugePageLimit(106), code: "huge-pages-unavailable"},
		{name: "108 MiB allowed", Container: hugePageLimit(108), quick: true},
		{name: "107 MiB of memlock", Container: memlock(107 << 20), code: "memlock-low"},
		{name: "109 MiB of memlock", Container: memlock(109 << 20), only: vm.Libfabric1},
		{name: "no reservation allowed", Container: setup(noHugePages + noReservations)},
		{name: "turned off", Container: vm.Container{Setup: noHugePages, Env: []string{"FI_EFA_USE_HUGE_PAGE=0"}}, code: "huge-pages-unavailable", fixedIn2: true},
		{name: "fork support", Container: vm.Container{Setup: noHugePages, Env: []string{"FI_EFA_FORK_SAFE=1"}}, code: "huge-pages-unavailable"},
	}},
}

var mpiTrials = []trial{
	{name: "sound"},
	{name: "btl is tcp", Container: env("OMPI_MCA_btl=tcp,self", "OMPI_MCA_pml=^ucx")},
	{name: "pml is ob1", Container: env("OMPI_MCA_pml=ob1"), code: "transport-disabled"},
	{name: "mtl is not ofi", Container: env("OMPI_MCA_mtl=^ofi"), code: "transport-disabled"},
	{name: "only tcp included", Container: env("OMPI_MCA_mtl_ofi_provider_include=tcp"), code: "transport-disabled"},
	{name: "efa excluded", Container: env("OMPI_MCA_mtl_ofi_provider_exclude=efa"), code: "transport-disabled"},
}

var roceTrials = []trial{
	{name: "sound", quick: true},
	{name: "its node denied", Container: vm.Container{Denied: []string{roceNode}}, code: "node-not-openable"},
	{name: "less memlock than its buffer", Container: memlock(60 << 10), code: "memlock-low"},
	{name: "an address that it has", Container: env("NCCL_IB_GID_INDEX=1")},
	{name: "an address that it lacks", Container: env("NCCL_IB_GID_INDEX=7"), code: "card-not-here", quick: true},
	{name: "no list of providers", Container: setup(noProviderList), code: "provider-missing", quick: true},
	{name: "a provider by variable", Container: vm.Container{Setup: noProviderList, Env: []string{"RDMAV_DRIVERS=rxe"}}},
	{name: "a list saved on Windows", Container: setup(`printf 'driver rxe\r\n' > $(find . -name rxe.driver)`), code: "provider-missing"},
	{name: "a provider of another release", Container: setup("file=$(find . -name 'librxe-*'); mv $file ${file%-*}-rdmav22.so"), code: "provider-missing", quick: true},
	{name: "an empty provider", Container: setup(": > $(find . -name 'librxe-*')"), code: "provider-missing"},
	{name: "another release's libibverbs", Container: vm.Container{Setup: otherVerbs, Env: []string{"LD_LIBRARY_PATH=/other"}}, code: "provider-missing", only: vm.Libfabric1},
}
