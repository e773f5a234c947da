package doctor_test

import (
	"cmp"
	"io/fs"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/fabricwire/fabricwire/internal/doctor"
	"github.com/fabricwire/fabricwire/internal/doctor/capture"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/output/finding/findingtest"
	"github.com/fabricwire/fabricwire/internal/simulate"
)

// files changes a node. A value of gone removes a tree, and "-> " starts a link.
type files map[string]string

const (
	gone         = "\x00gone"
	outputLog    = "var/log/cloud-init-output.log"
	containerd   = "etc/containerd/config.toml"
	nriSocket    = "run/nri/nri.sock"
	driverSocket = "var/lib/kubelet/plugins_registry/fabricwire.io-1a2b-reg.sock"
)

// soundHost is a node on which every check runs and passes.
var soundHost = files{
	"sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages": "5128\n",
	"sys/module/nvidia/taint":                               "OE\n",
	"sys/module/efa_nv_peermem/taint":                       "OE\n",
	"var/run":                                               "-> /run",
	"var/lib/kubelet/device-plugins/kubelet.sock":           nodefs.LiveSocket,
	"var/lib/kubelet/pods/x":                                "",
	"run/containerd/containerd.sock":                        nodefs.LiveSocket,
	outputLog:                                               "Cloud-init finished\n",
	containerd:                                              "version = 3\n",
	nriSocket:                                               nodefs.LiveSocket,
	driverSocket:                                            nodefs.LiveSocket,
}

// scenario is a sound node with one thing wrong.
type scenario struct {
	name string
	// machine is c5n.18xlarge if empty.
	machine  string
	hardware func(*simulate.Machine)
	files    files
	setup    func(*doctor.Setup)
	want     []string
}

func (s scenario) tree(t *testing.T) fstest.MapFS {
	t.Helper()
	machine, err := simulate.Lookup(cmp.Or(s.machine, "c5n.18xlarge"))
	if err != nil {
		t.Fatal(err)
	}
	if s.hardware != nil {
		s.hardware(&machine)
	}
	tree := machine.FS()
	for _, layer := range []files{soundHost, s.files} {
		for _, name := range slices.Sorted(maps.Keys(layer)) {
			maps.DeleteFunc(tree, func(other string, _ *fstest.MapFile) bool { return strings.HasPrefix(other+"/", name+"/") })
			if target, link := strings.CutPrefix(layer[name], "-> "); link {
				tree[name] = &fstest.MapFile{Data: []byte(target), Mode: fs.ModeSymlink}
			} else if layer[name] != gone {
				tree[name] = &fstest.MapFile{Data: []byte(layer[name])}
			}
		}
	}
	return tree
}

func standard() doctor.Setup {
	return doctor.Setup{
		Driver: "fabricwire.io", KubeletDir: "/var/lib/kubelet", CDIDir: "/var/run/cdi", NRISocket: "/var/run/nri/nri.sock",
		Readiness: &doctor.Readiness{Answered: true, Ready: true},
	}
}

func (s scenario) build(t *testing.T) (*nodefs.FS, doctor.Setup) {
	t.Helper()
	setup := standard()
	if s.setup != nil {
		s.setup(&setup)
	}
	return nodefs.New(s.tree(t)), setup
}

func examine(t *testing.T, node fs.FS, setup doctor.Setup) (findings []finding.Finding) {
	t.Helper()
	report, err := doctor.Node(node, setup, doctor.NodeLayers)
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range report.Findings {
		findings = append(findings, f.Finding)
	}
	return findings
}

// replayed captures a node to disk, and examines the capture.
func replayed(t *testing.T, node *nodefs.FS, setup doctor.Setup) []finding.Finding {
	t.Helper()
	dir := t.TempDir()
	tree, err := capture.Take(node, setup, "test")
	if err = cmp.Or(err, tree.Save(dir)); err != nil {
		t.Fatal(err)
	}
	root, err := nodefs.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	copied, captured, err := capture.Replay(root)
	if err != nil {
		t.Fatal(err)
	}
	return examine(t, copied, *captured)
}

func scenarios() []scenario {
	return slices.Concat(hardwareScenarios, hostScenarios, runtimeScenarios, configScenarios)
}

func TestEachFaultIsNamedAlikeLiveAndInACapture(t *testing.T) {
	for _, s := range scenarios() {
		t.Run(s.name, func(t *testing.T) {
			node, setup := s.build(t)
			live := examine(t, node, setup)
			findingtest.Expect(t, live, s.want...)
			if replay := replayed(t, node, setup); !reflect.DeepEqual(live, replay) {
				t.Errorf("the node gives\n%sbut its capture gives\n%s", findingtest.List(live), findingtest.List(replay))
			}
		})
	}
}

func TestSoundMachinesYieldNothing(t *testing.T) {
	for _, name := range simulate.Names() {
		t.Run(name, func(t *testing.T) {
			// On disk, since a look-up in memory costs a pass over all files.
			dir := t.TempDir()
			machine, _ := simulate.Lookup(name)
			if err := os.CopyFS(dir, scenario{machine: name}.tree(t)); err != nil {
				t.Fatal(err)
			}
			node, err := nodefs.Open(dir)
			if err != nil {
				t.Fatal(err)
			}
			var want []string
			if len(machine.NICs) == 0 {
				want = []string{"info no-devices"}
			}
			findings := examine(t, node, standard())
			findingtest.Expect(t, findings, want...)
			if len(findings) != len(want) {
				t.Errorf("some check did not run:\n%s", findingtest.List(findings))
			}
		})
	}
}

func TestReferenceListsEveryCodeAndATestTriggersIt(t *testing.T) {
	var wanted []string
	for _, s := range scenarios() {
		wanted = append(wanted, s.want...)
	}
	for _, c := range groupCases {
		wanted = append(wanted, c.want...)
	}
	findingtest.Documented(t, "Findings of doctor", wanted, "cri-o", "device-plugins", "kernel-devel", "third-party")
}
