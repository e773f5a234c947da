package check

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/output/finding/findingtest"
	"github.com/fabricwire/fabricwire/internal/simulate"
)

const (
	metadataFile = "var/run/kubernetes.io/dra-device-attributes/resourceclaims/c/r/fabricwire.io-metadata.json"
	libDir       = "usr/lib/x86_64-linux-gnu/"
	freePages    = "sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages"
	rocePort     = "sys/devices/pci0000:3a/0000:3a:00.0/0000:3b:00.0/infiniband/mlx5_0/ports/1/"
)

// pod is a container that holds the machine's first device.
type pod struct {
	t               *testing.T
	machine         simulate.Machine
	files           fstest.MapFS
	errnos, silent  map[string]error
	answer          Answer
	env             map[string]string
	soft, hard, shm uint64
	needs           Needs
}

func (p *pod) Open(node string) error                { return p.errnos[path.Base(node)] }
func (p *pod) Ask(node string) (Answer, error)       { return p.answer, p.silent[path.Base(node)] }
func (p *pod) Memlock() (soft, hard uint64, _ error) { return p.soft, p.hard, nil }
func (p *pod) Size(string) (uint64, error)           { return p.shm, nil }

func (p *pod) LookupEnv(name string) (string, bool) {
	value, set := p.env[name]
	return value, set
}

func (p *pod) check() Report { return Run(nodefs.New(p.files), p, p.needs) }

func (p *pod) write(name, content string) { p.files[name] = &fstest.MapFile{Data: []byte(content)} }

func (p *pod) remove(prefix string) {
	maps.DeleteFunc(p.files, func(name string, _ *fstest.MapFile) bool { return strings.HasPrefix(name, prefix) })
}

func (p *pod) grant(name, kind string) {
	p.write(metadataFile, `{"apiVersion":"metadata.resource.k8s.io/v9","kind":"DeviceMetadata"}`+"\n"+fmt.Sprintf(
		`{"apiVersion":"metadata.resource.k8s.io/v1beta1","kind":"DeviceMetadata","requests":[{"name":"r","devices":[{"name":%q,"attributes":`+
			`{"node":{"string":"/dev/infiniband/uverbs0"},"type":{"string":%q}}}]}]}`, name, kind))
}

func newPod(t *testing.T, name string) *pod {
	t.Helper()
	machine, err := simulate.Lookup(name)
	if err != nil {
		t.Fatal(err)
	}
	p := &pod{t: t, machine: machine, files: machine.FS(), errnos: map[string]error{}, env: map[string]string{}, soft: unix.RLIM_INFINITY, hard: unix.RLIM_INFINITY, shm: 1 << 30}
	p.remove("dev/infiniband")
	p.write("dev/infiniband/uverbs0", "231:192")
	kind := "efa"
	if machine.NICs[0].Driver != "efa" {
		kind = name
	}
	p.grant("pci-"+strings.NewReplacer(":", "-", ".", "-").Replace(machine.NICs[0].Address), kind)
	withRDMACore(p)
	installed(libDir, libfabric)(p)
	p.write(freePages, "100")
	p.write("sys/class/net/ens1f0np0/type", "1")
	return p
}

func withEnv(name, value string) func(*pod) { return func(p *pod) { p.env[name] = value } }
func without(prefix string) func(*pod)      { return func(p *pod) { p.remove(prefix) } }
func with(name, content string) func(*pod)  { return func(p *pod) { p.write(name, content) } }
func failing(node string, err error) func(*pod) {
	return func(p *pod) { p.errnos[node] = &fs.PathError{Op: "open", Err: err} }
}
func limit(soft, hard uint64) func(*pod) { return func(p *pod) { p.soft, p.hard = soft, hard } }
func needing(needs Needs) func(*pod)     { return func(p *pod) { p.needs = needs } }

type changes []func(*pod)

var (
	secondNode = with("dev/infiniband/uverbs1", "231:193")
	lowLimit   = limit(8<<20, 8<<20)
	ipcLock    = with("proc/self/status", "CapPrm:\t0\nCapEff:\t0000000000004000\n")
)

func silent(node string, err error) func(*pod) {
	return func(p *pod) { p.silent = map[string]error{node: &fs.PathError{Op: "write", Err: err}} }
}

func hugeLimit(kind string, bytes int) func(*pod) {
	return with("sys/fs/cgroup/hugetlb.2MB."+kind, fmt.Sprintln(bytes))
}

type testCase struct {
	name, machine string
	changes       changes
	want          []string
}

var cases = append([]testCase{
	{name: "sound EFA"},
	{name: "sound RoCE", machine: "roce"},
	{name: "sound InfiniBand", machine: "infiniband"},
	{"no claim", "", changes{without("dev/infiniband"), without("var")}, []string{"error no-verbs-node"}},
	{"Podman", "", changes{without("var")}, []string{"info not-checked: granted and foreign"}},
	{"damaged metadata", "", changes{with(metadataFile, "{")}, []string{"info not-checked: fabricwire.io-metadata.json"}},
	{"granted but absent", "", changes{without("dev/infiniband")}, []string{"error granted-node-missing: uverbs0"}},
	{"mode 0600", "", changes{failing("uverbs0", unix.EACCES)}, []string{"error node-not-openable: EACCES (permission denied)"}},
	{"no driver", "", changes{failing("uverbs0", unix.ENXIO)}, []string{"error node-not-openable: ENXIO"}},
	{"injected by a GPU plugin", "", changes{secondNode}, []string{"warning foreign-nodes: /dev/infiniband/uverbs1"}},
	{"hostPath", "", changes{secondNode, failing("uverbs1", unix.EPERM)}, []string{"error node-not-openable: drop every EFA", "warning foreign-nodes"}},
	{"hostPath without EFA", "infiniband", changes{secondNode, failing("uverbs1", unix.EPERM)}, []string{"warning foreign-nodes"}},
	{"rdma_cm denied", "roce", changes{with("dev/infiniband/rdma_cm", ""), failing("rdma_cm", unix.EPERM)}, []string{"warning node-not-openable: librdmacm"}},
	{"issm is never opened", "infiniband", changes{with("dev/infiniband/issm0", ""), failing("issm0", unix.EPERM)}, nil},
	{"a dead card", "", changes{silent("uverbs0", unix.ENODEV), needing(Needs{Devices: 1})}, []string{"error device-unresponsive: ENODEV", "error too-few-devices"}},
	{"a dead foreign card", "", changes{secondNode, silent("uverbs1", unix.ETIME)}, []string{"error device-unresponsive: uverbs1", "warning foreign-nodes"}},
	{"no context allowed", "", changes{silent("uverbs0", unix.EAGAIN)}, []string{"error device-unresponsive: rdma.max"}},
	{"a driver that wants another question", "", changes{silent("uverbs0", unix.EOPNOTSUPP)}, []string{"info not-checked: whether rdmap16s27 answers"}},
	{"only EFAs are asked", "roce", changes{silent("uverbs0", unix.ENODEV)}, nil},
	{"old numbers", "", changes{with("dev/infiniband/uverbs0", "231:200")}, []string{"error node-stale: 231:200"}},
	{"another card's node", "", changes{func(p *pod) { p.grant("pci-0000-20-1b-0", "efa") }}, []string{"error node-stale: now belongs to pci-0000-10-1b-0"}},
	{"exclusive netns", "", changes{without("sys/class/infiniband/"), with("sys/module/ib_core/parameters/netns_mode", "N")}, []string{"error device-not-listed: exclusive"}},
	{"too few", "", changes{secondNode, needing(Needs{Devices: 2})}, []string{"warning foreign-nodes", "error too-few-devices: 1 of 2"}},
	{"port down", "roce", changes{with(rocePort+"state", "1: DOWN")}, []string{"error port-down: mlx5_0"}},
	{"no GID", "roce", changes{with(rocePort+"gids/0", "0000:0000:0000:0000:0000:0000:0000:0000")}, []string{"error no-usable-gid: mlx5_0"}},
	{"host's GID", "roce", changes{without("sys/class/net")}, []string{"warning gid-outside-namespace: ens1f0np0"}},

	{"default memlock", "", changes{lowLimit}, []string{"error memlock-low: memlock is 8Mi"}},
	{"zero memlock", "", changes{limit(0, 0)}, []string{"error memlock-low: memlock is 0,"}},
	{"soft limit", "", changes{limit(8<<20, unix.RLIM_INFINITY)}, []string{"error memlock-low: hard limit is unlimited"}},
	{"finite memlock", "", changes{limit(4<<30, 4<<30)}, []string{"warning memlock-low: 4Gi"}},
	{"too little for libfabric", "", changes{limit(96<<20, 96<<20)}, []string{"error memlock-low: libfabric registers"}},
	{"just enough for libfabric", "", changes{limit(106<<20, 106<<20), withEnv("FI_EFA_USE_HUGE_PAGE", "0")}, []string{"warning memlock-low: registers 106Mi"}},
	{"but not in huge pages", "", changes{limit(106<<20, 106<<20)}, []string{"error memlock-low: registers 108Mi"}},
	{"as much without libfabric", "roce", changes{limit(96<<20, 96<<20)}, []string{"warning memlock-low"}},
	{"enough for this job", "", changes{lowLimit, needing(Needs{Memlock: 8 << 20})}, nil},
	{"too little for this job", "", changes{limit(4<<30, 4<<30), needing(Needs{Memlock: 8 << 30})}, []string{"error memlock-low"}},
	{"IPC_LOCK", "", changes{lowLimit, ipcLock, with("proc/self/uid_map", "   0   0 4294967295\n")}, nil},
	{"IPC_LOCK in a user namespace", "", changes{lowLimit, ipcLock, with("proc/self/uid_map", "0 100000 65536\n")}, []string{"error memlock-low"}},

	{"FI_PROVIDER=tcp", "", changes{withEnv("FI_PROVIDER", "tcp")}, []string{"error transport-disabled: FI_PROVIDER=tcp"}},
	{"FI_PROVIDER=^efa", "", changes{withEnv("FI_PROVIDER", "^efa")}, []string{"error transport-disabled"}},
	{"harmless variables", "", changes{withEnv("FI_PROVIDER", "shm,efa"), withEnv("NCCL_IB_DISABLE", "1")}, nil},
	{"NCCL_IB_DISABLE", "roce", changes{withEnv("NCCL_IB_DISABLE", "1")}, []string{"error transport-disabled"}},
	{"libfabric on TCP beside RoCE", "roce", changes{withEnv("FI_PROVIDER", "tcp")}, []string{"warning transport-disabled"}},
	{"another pod's card", "roce", changes{withEnv("NCCL_IB_HCA", "=mlx5_1")}, []string{"error card-not-here: none of this container's cards (mlx5_0)"}},
	{"one of another pod's cards", "", changes{limitOf(0, 1), withEnv("FI_EFA_IFACE", "rdmap16s27,efa_9")}, []string{"warning card-not-here: off rdmap32s27"}},
	{"its own card and address", "roce", changes{withEnv("UCX_NET_DEVICES", "mlx5_0:1"), withEnv("NCCL_IB_GID_INDEX", "0")}, nil},
	{"another pod's address", "roce", changes{withEnv("NCCL_IB_GID_INDEX", "3")}, []string{"error card-not-here: only at the indexes [0]"}},
	{"UCX on an interface", "roce", changes{withEnv("UCX_NET_DEVICES", "ens1f0np0")}, []string{"error transport-disabled"}},
	{"a retired variable", "", changes{withEnv("FI_EFA_MTU_SIZE", "")}, []string{"error harmful-env: aborts"}},
	{"RDMA on a card that has it", "", changes{withEnv("FI_EFA_USE_DEVICE_RDMA", "1")}, nil},
	{"RDMA on a card without", "", changes{withEnv("FI_EFA_USE_DEVICE_RDMA", "1"), func(p *pod) { p.answer.NoRDMARead = true }}, []string{"error harmful-env"}},
	{"RDMA turned off", "", changes{withEnv("FI_EFA_USE_DEVICE_RDMA", "0")}, []string{"warning harmful-env"}},

	{"huge pages not requested", "", changes{hugeLimit("max", 0)}, []string{"error huge-pages-unavailable: SIGBUS"}},
	{"too few requested", "", changes{hugeLimit("max", 64<<20)}, []string{"error huge-pages-unavailable: may use 64Mi"}},
	{"enough requested", "", changes{hugeLimit("max", 128<<20)}, nil},
	{"none under cgroup v1", "", changes{with("sys/fs/cgroup/hugetlb/hugetlb.2MB.limit_in_bytes", "0"), with("proc/self/cgroup", "3:hugetlb:/pod/c\n")}, []string{"error huge-pages-unavailable"}},
	{"none in the host's cgroup namespace", "", changes{with("sys/fs/cgroup/pod/hugetlb.2MB.max", "0"), with("proc/self/cgroup", "0::/pod/c\n")}, []string{"error huge-pages-unavailable"}},
	{"none, and no reservation either", "", changes{hugeLimit("max", 0), hugeLimit("rsvd.max", 0)}, []string{"warning huge-pages-unavailable: Request hugepages-2Mi"}},
	{"none, and the node's are promised", "", changes{hugeLimit("max", 0), with(hugePageDir+"resv_hugepages", "95")}, []string{"warning huge-pages-unavailable"}},
	{"none for an init container", "", changes{hugeLimit("max", 0), without("usr")}, []string{"warning huge-pages-unavailable: SIGBUS"}},
	{"a switch that an old libfabric lacks", "", changes{hugeLimit("max", 0), installed(libDir, oldLibfabric), withEnv("FI_EFA_USE_HUGE_PAGE", "0")}, []string{"error huge-pages-unavailable: and card."}},
	{"and no page is free for it", "", changes{with(freePages, "0"), installed(libDir, oldLibfabric), withEnv("FI_EFA_USE_HUGE_PAGE", "0")}, nil},
	{"fork support", "", changes{hugeLimit("max", 0), withEnv("FI_EFA_FORK_SAFE", "1"), with("proc/sys/kernel/osrelease", "6.1.0-9")}, []string{"error huge-pages-unavailable"}},
	{"fork support on an old kernel", "", changes{hugeLimit("max", 0), withEnv("FI_EFA_FORK_SAFE", "1"), with("proc/sys/kernel/osrelease", "5.10.2")}, nil},
	{"huge pages all taken", "", changes{with(freePages, "0")}, []string{"warning huge-pages-unavailable: vm.nr_hugepages"}},
	{"huge pages turned off", "", changes{with(freePages, "0"), withEnv("FI_EFA_USE_HUGE_PAGE", "0")}, nil},
	{"default shm", "", changes{func(p *pod) { p.shm = 64 << 20 }}, []string{"warning shm-small: 64Mi"}},
}, slices.Concat(libraryCases, settingFileCases)...)

func TestEachFaultIsNamed(t *testing.T) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			p := newPod(t, cmp.Or(c.machine, "p4d.24xlarge"))
			for _, change := range c.changes {
				change(p)
			}
			report := p.check()
			findingtest.Expect(t, report.Findings, c.want...)
			if c.changes == nil && len(report.Findings) > 0 {
				t.Errorf("some check did not run: %+v", report.Findings)
			}
		})
	}
}

func TestAnIgnoredFindingIsStillShown(t *testing.T) {
	p := newPod(t, "c5n.18xlarge")
	lowLimit(p)
	p.needs.Ignore = []string{"memlock-low"}
	findingtest.Expect(t, p.check().Findings, "info memlock-low")
}

func TestReferenceListsEveryCodeAndATestTriggersIt(t *testing.T) {
	var wanted []string
	for _, c := range cases {
		wanted = slices.Concat(wanted, c.want)
	}
	for _, c := range alignmentCases {
		wanted = append(wanted, c.want)
	}
	findingtest.Documented(t, "Findings of check", wanted)
}
