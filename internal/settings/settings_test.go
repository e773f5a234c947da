package settings

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/internal/testkit/referencetest"
)

var (
	firstPort = []Port{{Number: 1}}
	roceCards = &Container{Interfaces: []string{"lo", "eth0"}, Cards: []Card{
		{Name: "mlx5_5", Ports: []Port{{Number: 1, RoCE: true, GIDs: []int{4, 5}}}},
		{Name: "mlx5_11", Ports: []Port{{Number: 1, RoCE: true, GIDs: []int{4, 7}}}},
	}}
	efaCards = &Container{CopiesOnFork: true, Cards: []Card{{Name: "efa_0", EFA: true, Ports: firstPort}, {Name: "efa_1", EFA: true, Ports: firstPort}}}

	jobs = map[string]Job{
		"EFA manifest":   {EFA: true},
		"verbs manifest": {Verbs: true},
		"EFA":            {EFA: true, Container: efaCards},
		"EFA, NCCL":      {EFA: true, Collectives: true, Container: efaCards},
		"old libfabric":  {EFA: true, Container: efaCards, Libfabric: func(text string) bool { return strings.HasSuffix(text, "detected") }},
		"no RDMA read":   {EFA: true, Container: &Container{Cards: []Card{{Name: "efa_0", EFA: true, NoRDMARead: true, Ports: firstPort}}}},
		"old kernel":     {EFA: true, Container: &Container{Cards: efaCards.Cards}},
		"RoCE":           {Verbs: true, Container: roceCards},
		"RoCE, NCCL":     {Verbs: true, Collectives: true, Container: roceCards},
		"InfiniBand":     {Verbs: true, Container: &Container{Cards: []Card{{Name: "mlx4_0", Ports: []Port{{Number: 1}, {Number: 2}}}}}},
		"no cards":       {},
	}
	kinds = map[Kind]string{Disables: "disables", Misnames: "misnames", Breaks: "breaks"}
)

// A case judges the first of its settings, which " & " separates.
var cases = []struct{ job, settings, want string }{
	{"no cards", "FI_PROVIDER=tcp", ""},
	{"EFA", "FI_PROVIDER=shm,EFA", ""},
	{"EFA", "FI_PROVIDER=efa;ofi_rxd", ""},
	{"EFA", "FI_PROVIDER=^tcp,efa;ofi_rxd", ""},
	{"EFA", "FI_PROVIDER=tcp", "error disables"},
	{"EFA", "FI_PROVIDER=^efa", "error disables"},
	{"EFA", "FI_PROVIDER=", "error disables"},
	{"EFA", "FI_PROVIDER=efa-direct", "error disables"},
	{"EFA", "FI_PROVIDER=shm, efa", "error disables"},
	{"RoCE", "FI_PROVIDER=verbs;ofi_rxm", ""},
	{"RoCE", "FI_PROVIDER=efa", "warning disables"},
	{"EFA", "FI_EFA_IFACE=all", ""},
	{"EFA", "FI_EFA_IFACE=efa_1", ""},
	{"EFA", "FI_EFA_IFACE=efa_0,efa_1,efa_2", ""},
	{"EFA", "FI_EFA_IFACE=efa_1,efa_2", "warning misnames"},
	{"EFA", "FI_EFA_IFACE=efa", "error misnames"},
	{"EFA", "FI_EFA_IFACE=", "error breaks"},
	{"EFA manifest", "FI_EFA_IFACE=efa_0", "warning misnames"},
	{"old libfabric", "FI_EFA_IFACE=efa_7", ""},
	{"EFA", "FI_EFA_MTU_SIZE", "error breaks"},
	{"EFA", "FI_EFA_TX_IOV_LIMIT=1", "error breaks"},
	{"EFA", "FI_EFA_RX_IOV_LIMIT=1", "error breaks"},
	{"RoCE", "FI_EFA_MTU_SIZE=1", ""},
	{"old libfabric", "FI_EFA_MTU_SIZE=8000", ""},
	{"old libfabric", "FI_EFA_SHM_MAX_MEDIUM_SIZE=1", "error breaks"},
	{"EFA", "FI_EFA_SHM_MAX_MEDIUM_SIZE=1", ""},
	{"EFA", "FI_EFA_TX_MIN_CREDITS=0", "error breaks"},
	{"old libfabric", "FI_EFA_TX_MIN_CREDITS=0", ""},
	{"EFA", "FI_EFA_USE_DEVICE_RDMA=1", ""},
	{"EFA", "FI_EFA_USE_DEVICE_RDMA=off", "warning breaks"},
	{"EFA manifest", "FI_EFA_USE_DEVICE_RDMA=1", "warning breaks"},
	{"no RDMA read", "FI_EFA_USE_DEVICE_RDMA=1", "error breaks"},
	{"EFA", "FI_EFA_USE_HUGE_PAGE=1", ""},
	{"EFA", "FI_EFA_USE_HUGE_PAGE=1 & FI_EFA_FORK_SAFE=yes", ""},
	{"EFA manifest", "FI_EFA_USE_HUGE_PAGE=1 & FI_EFA_FORK_SAFE=yes", "warning breaks"},
	{"old kernel", "FI_EFA_USE_HUGE_PAGE=1 & IBV_FORK_SAFE", "error breaks"},
	{"EFA", "RDMAV_FORK_SAFE=1", "warning breaks"},

	{"EFA", "NCCL_NET=AWS Libfabric", ""},
	{"EFA", "NCCL_NET=IB", "error disables"},
	{"RoCE", "NCCL_NET=IB", ""},
	{"RoCE", "NCCL_NET=Socket", "error disables"},
	{"EFA", "NCCL_NET_PLUGIN=None", "error disables"},
	{"EFA", "NCCL_NET_PLUGIN", ""},
	{"RoCE", "NCCL_NET_PLUGIN=none", ""},
	{"EFA", "NCCL_IB_DISABLE=1", ""},
	{"RoCE", "NCCL_IB_DISABLE=0", ""},
	{"RoCE", "NCCL_IB_DISABLE=2", "error disables"},
	{"EFA", "NCCL_IB_HCA=mlx5_0", ""},
	{"RoCE", "NCCL_IB_HCA=", ""},
	{"RoCE", "NCCL_IB_HCA=mlx5", ""},
	{"RoCE", "NCCL_IB_HCA=mlx5_1:1", ""},
	{"RoCE", "NCCL_IB_HCA=^mlx5_0,mlx5_5", ""},
	{"RoCE", "NCCL_IB_HCA=^=mlx5", ""},
	{"RoCE", "NCCL_IB_HCA=mlx5_0,mlx5_5", "warning misnames"},
	{"RoCE", "NCCL_IB_HCA==mlx5_1", "error misnames"},
	{"RoCE", "NCCL_IB_HCA=mlx5:2", "error misnames"},
	{"RoCE", "NCCL_IB_HCA=^mlx5", "error misnames"},
	{"RoCE", "NCCL_IB_HCA=^", "error misnames"},
	{"InfiniBand", "NCCL_IB_HCA=^mlx4_0:1", ""},
	{"verbs manifest", "NCCL_IB_HCA=mlx5", ""},
	{"verbs manifest", "NCCL_IB_HCA=mlx5_ib", ""},
	{"verbs manifest", "NCCL_IB_HCA=^mlx5_0", ""},
	{"verbs manifest", "NCCL_IB_HCA==mlx5_0:1,ibp12s0", "warning misnames"},
	{"RoCE", "NCCL_IB_GID_INDEX=4", ""},
	{"RoCE", "NCCL_IB_GID_INDEX=-1", ""},
	{"RoCE", "NCCL_IB_GID_INDEX=5", "error misnames"},
	{"RoCE", "NCCL_IB_GID_INDEX=5 & NCCL_IB_HCA=mlx5_5", ""},
	{"InfiniBand", "NCCL_IB_GID_INDEX=3", ""},
	{"verbs manifest", "NCCL_IB_GID_INDEX=3", "warning misnames"},

	{"RoCE", "UCX_TLS=all", ""},
	{"RoCE", "UCX_TLS=rc,sm,cuda_copy", ""},
	{"RoCE", `UCX_TLS=\ud_verbs`, ""},
	{"RoCE", "UCX_TLS=^rc,tcp", ""},
	{"RoCE", "UCX_TLS=tcp,sm,ud:aux", "error disables"},
	{"RoCE", "UCX_TLS=^ib", "error disables"},
	{"RoCE", "UCX_TLS=^rc,ud,dc", "error disables"},
	{"RoCE, NCCL", "UCX_TLS=tcp", "warning disables"},
	{"EFA", "UCX_TLS=srd", ""},
	{"EFA", "UCX_TLS=tcp", "warning disables"},
	{"EFA", "UCX_TLS=rc,tcp & OMPI_MCA_pml=ucx", "error disables"},
	{"EFA", "UCX_NET_DEVICES=mlx5_0:1", "warning misnames"},
	{"EFA", "UCX_NET_DEVICES=efa_2:1 & OMPI_MCA_pml=ucx", "error misnames"},
	{"RoCE", "UCX_NET_DEVICES=all", ""},
	{"RoCE", "UCX_NET_DEVICES=mlx5_5:1,eth0", ""},
	{"RoCE", "UCX_NET_DEVICES=^eth0", ""},
	{"RoCE", "UCX_NET_DEVICES=mlx5_[4-5]", ""},
	{"RoCE", "UCX_NET_DEVICES=eth0", "error disables"},
	{"RoCE, NCCL", "UCX_NET_DEVICES=eth0", "warning disables"},
	{"RoCE, NCCL", "UCX_NET_DEVICES=mlx5_1:1", "error misnames"},
	{"verbs manifest", "UCX_NET_DEVICES=mlx5_0:1", "warning misnames"},
	{"verbs manifest", "UCX_NET_DEVICES=eth0", "error disables"},
	{"RoCE", "UCX_IB_GID_INDEX=auto", ""},
	{"RoCE", "UCX_IB_GID_INDEX=7", "error misnames"},
	{"RoCE", "UCX_IB_GID_INDEX=7 & UCX_NET_DEVICES=mlx5_11:1", ""},

	{"EFA", "OMPI_MCA_pml=^ucx", ""},
	{"EFA", "OMPI_MCA_btl=tcp,self & OMPI_MCA_pml=^ucx", ""},
	{"EFA", "OMPI_MCA_btl=tcp,self & OMPI_MCA_pml=ob1", ""},
	{"EFA", "OMPI_MCA_pml=ob1", "error disables"},
	{"EFA", "OMPI_MCA_pml=ob1 & OMPI_MCA_btl_ofi_mode=2", ""},
	{"EFA", "OMPI_MCA_pml=ucx", "warning disables"},
	{"EFA", "OMPI_MCA_mtl=^ofi", "error disables"},
	{"EFA", "OMPI_MCA_mtl=^ofi & OMPI_MCA_pml=ucx", ""},
	{"EFA", "OMPI_MCA_mtl_ofi_provider_include=shm,efa", ""},
	{"EFA", "OMPI_MCA_mtl_ofi_provider_include=tcp", "error disables"},
	{"EFA", "OMPI_MCA_opal_common_ofi_provider_exclude=efa", "error disables"},
	{"EFA, NCCL", "OMPI_MCA_pml=^cm,ucx", "warning disables"},
	{"RoCE", "OMPI_MCA_btl=tcp,self", ""},
	{"RoCE", "OMPI_MCA_pml=ob1", ""},
	{"RoCE", "OMPI_MCA_pml=ob1 & OMPI_MCA_btl=^openib", "error disables"},
	{"RoCE", "OMPI_MCA_btl=tcp,self & OMPI_MCA_pml=ob1", "error disables"},
}

// parse takes a name without a value to be opaque.
func parse(assignment string) Setting {
	name, value, given := strings.Cut(assignment, "=")
	return Setting{Name: name, Value: value, Opaque: !given}
}

func TestEachSettingIsJudgedAsItsLibraryReadsIt(t *testing.T) {
	for _, c := range cases {
		job, known := jobs[c.job]
		job.Settings = map[string]Setting{}
		all := strings.Split(c.settings, " & ")
		for _, assignment := range all {
			job.Settings[parse(assignment).Name] = parse(assignment)
		}
		got := ""
		if harm, harmful := Judge(parse(all[0]), job); harmful {
			got = fmt.Sprint(harm.Severity, " ", kinds[harm.Kind])
		}
		if got != c.want || !known || !Known(parse(all[0]).Name) {
			t.Errorf("%s with %s: got %q, want %q", c.job, c.settings, got, c.want)
		}
	}
}

func TestAnyValueGivesAWholeHarmOrNone(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"", "^", "=", ",", ":", ";", "1", "-", `\`, "[", "efa", "mlx5_5", "ucx", "tcp", "all", "\x1b", "\xff"}
	for range 200 {
		all := map[string]Setting{}
		for _, name := range Names() {
			s := Setting{Name: name}
			for range random.IntN(4) {
				s.Value += pieces[random.IntN(len(pieces))]
			}
			all[name] = s
		}
		for _, job := range jobs {
			job.Settings = all
			for _, s := range all {
				harm, harmful := Judge(s, job)
				if harmful && (kinds[harm.Kind] == "" || harm.Severity == "" || harm.Effect == "" || harm.Fix == "") || strings.ContainsAny(s.String()+harm.Effect, "\x1b") {
					t.Fatalf("%q gives %+v", s, harm)
				}
			}
		}
	}
}

func TestTheManualNamesEveryVariable(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(referencetest.Repository(t), "docs/reference.md"))
	testkit.Must(t, err)
	for _, name := range Names() {
		// The page gives the synonyms of Open MPI's filters in words.
		name = strings.NewReplacer("btl_ofi_provider", "mtl_ofi_provider", "opal_common_ofi", "mtl_ofi").Replace(name)
		if !strings.Contains(string(page), "`"+name) {
			t.Errorf("docs/reference.md lacks %s", name)
		}
	}
}
