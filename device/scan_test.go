package device

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

func machine(t testing.TB, name string) simulate.Machine {
	t.Helper()
	m, err := simulate.Lookup(name)
	testkit.Must(t, err)
	return m
}

func scan(t testing.TB, h *Host) Snapshot {
	t.Helper()
	s, err := h.Scan()
	testkit.Must(t, err)
	return s
}

func onDisk(t testing.TB, m simulate.Machine) (*Host, string) {
	t.Helper()
	dir := t.TempDir()
	testkit.Must(t, m.Write(dir))
	h, err := Open(dir)
	testkit.Must(t, err)
	return h, dir
}

func file(content string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(content + "\n")} }

func link(target string) *fstest.MapFile {
	return &fstest.MapFile{Data: []byte(target), Mode: fs.ModeSymlink}
}

func soft(ibName, netdev string, verbs int) simulate.NIC {
	return simulate.NIC{IBName: ibName, Verbs: verbs, Ports: []simulate.Port{{LinkLayer: "Ethernet", State: "4: ACTIVE", Rate: "2.5 Gb/sec (1X SDR)", Netdev: netdev}}}
}

func TestEveryMachineYieldsItsDevices(t *testing.T) {
	for _, c := range []struct {
		machine                        string
		kind                           Type
		devices, skipped, accelerators int
	}{
		{"c5n.18xlarge", EFA, 1, 0, 0},
		{"g6.48xlarge", EFA, 1, 0, 8},
		{"p4d.24xlarge", EFA, 4, 0, 8},
		{"p5.48xlarge", EFA, 32, 0, 8},
		{"p4de.24xlarge", EFA, 4, 0, 8},
		{"p5en.48xlarge", EFA, 16, 0, 8},
		{"p6-b200.48xlarge", EFA, 8, 2, 8},
		{"infiniband", InfiniBand, 12, 0, 4},
		{"roce", RoCE, 3, 0, 0},
	} {
		s := scan(t, FromFS(machine(t, c.machine).FS()))
		if len(s.Devices) != c.devices || len(s.Skipped) != c.skipped || len(s.Accelerators) != c.accelerators {
			t.Errorf("%s: %d devices, %d skipped, %d accelerators; want %+v", c.machine, len(s.Devices), len(s.Skipped), len(s.Accelerators), c)
		}
		if slices.ContainsFunc(s.Devices, func(d Device) bool { return d.Type != c.kind }) || slices.ContainsFunc(s.Skipped, Skipped.Faulty) {
			t.Errorf("%s: wrong type or a fault in %+v", c.machine, s)
		}
	}
}

func TestOneBrokenDeviceIsSkippedWithItsReasonAndHidesNoOther(t *testing.T) {
	m := machine(t, "p4d.24xlarge")
	verbs := m.NICs[1].SysPath()
	function := filepath.Dir(filepath.Dir(verbs))
	const node = "dev/infiniband/uverbs1"
	unbind := func(f fstest.MapFS) { delete(f, "sys/class/infiniband/rdmap32s27") }
	for name, c := range map[string]struct {
		damage func(fstest.MapFS)
		code   SkipCode
		reason string
	}{
		"no driver":      {func(f fstest.MapFS) { unbind(f); delete(f, function+"/driver") }, DriverNotBound, "no kernel driver"},
		"probe failed":   {unbind, UverbsMissing, "efa driver has registered no"},
		"passed through": {func(f fstest.MapFS) { unbind(f); f[function+"/driver"] = link("../vfio-pci") }, PassedThrough, "vfio-pci"},
		"no uverbs":      {func(f fstest.MapFS) { delete(f, "sys/class/infiniband_verbs/uverbs1") }, UverbsMissing, "ib_uverbs"},
		"no node":        {func(f fstest.MapFS) { delete(f, node) }, NodeMissing, "/" + node},
		"stale node":     {func(f fstest.MapFS) { f[node] = file("231:200") }, NodeMismatch, "231:200, but the kernel says 231:193"},
		"node is a dir":  {func(f fstest.MapFS) { f[node] = &fstest.MapFile{Mode: fs.ModeDir} }, NodeMismatch, "not a character device"},
		"garbled dev":    {func(f fstest.MapFS) { f[function+"/infiniband_verbs/uverbs1/dev"] = file("231:") }, Unreadable, "not major:minor"},
		"no port state":  {func(f fstest.MapFS) { delete(f, verbs+"/ports/1/state") }, Unreadable, "state"},
		"huge attribute": {func(f fstest.MapFS) { f[verbs+"/ports/1/state"] = file(strings.Repeat("4", 1<<20)) }, Unreadable, "longer than"},
	} {
		t.Run(name, func(t *testing.T) {
			files := m.FS()
			c.damage(files)
			s := scan(t, FromFS(files))
			if len(s.Devices) != 3 || len(s.Skipped) != 1 {
				t.Fatalf("%d devices, skipped %+v", len(s.Devices), s.Skipped)
			}
			if got := s.Skipped[0]; got.Code != c.code || !strings.Contains(got.Reason, c.reason) || got.Name != "pci-0000-20-1b-0" || got.Type != EFA {
				t.Errorf("got %+v, want %s: %s", got, c.code, c.reason)
			}
		})
	}
}

func TestDevicesInEveryPlaceGetAStableName(t *testing.T) {
	azure := machine(t, "infiniband").NICs[0]
	azure.Parent, azure.Address = "LNXSYSTM:00/LNXSYBUS:00/VMBUS:01/00000041-0001/pci10de1:00", "10de1:00:00.0"
	files := simulate.Machine{NICs: []simulate.NIC{azure, soft("rxe0", "eth0.100", 1), soft("My_RXE", "eth0-100", 2), soft("siw0", "eth1", 3), soft("mlx5_7", "sf0", 4)}}.FS()
	delete(files, "sys/devices/virtual/infiniband/siw0/parent")
	files["sys/devices/virtual/infiniband/siw0/node_type"] = file("4: RNIC")
	const function = "sys/devices/pci0000:00/0000:00:08.0"
	delete(files, "sys/devices/virtual/infiniband/mlx5_7/parent")
	files["sys/devices/virtual/infiniband/mlx5_7/device"] = link("/" + function + "/mlx5_core.sf.2")
	files[function+"/mlx5_core.sf.2/sfnum"] = file("88")
	// Older kernels hang soft-RoCE below its netdev's function.
	files["sys/devices/virtual/infiniband/rxe0/device"] = link("/" + function)

	var got []string
	for _, d := range scan(t, FromFS(files)).Devices {
		got = append(got, fmt.Sprintf("%s %s %s root=%s address=%s %g", d.IBName, d.Name, d.Type, d.Root, d.Address, d.RateGbps))
	}
	want := []string{
		"mlx5_0 pci-10de1-00-00-0 infiniband root=pci10de1:00 address=10de1:00:00.0 400",
		"My_RXE netdev-eth0-100 roce root= address= 2.5",
		"mlx5_7 sf-0000-00-08-0-88 roce root=pci0000:00 address= 2.5",
		"rxe0 " + label("netdev-eth0.100") + " roce root= address= 2.5",
		"siw0 netdev-eth1 iwarp root= address= 2.5",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestTypeComesFromTheDriverAndNotFromTheNameOrID(t *testing.T) {
	future, impostor := machine(t, "c5n.18xlarge").NICs[0], machine(t, "roce").NICs[0]
	future.IBName, future.Device = "mlx5_0", 0xbeef
	impostor.IBName, impostor.Verbs = "efa_0", 1
	s := scan(t, FromFS(simulate.Machine{Name: "z9.metal", NICs: []simulate.NIC{future, impostor}}.FS()))
	if len(s.Devices) != 2 || s.Devices[0].Type != EFA || s.Devices[1].Type != RoCE || s.RDMACM != nil {
		t.Errorf("got %+v", s)
	}
}

func TestNodesAreJoinedByExactNameAndNumberedAsSysfsSays(t *testing.T) {
	m := machine(t, "infiniband")
	m.NICs[1].Verbs = 35
	s := scan(t, FromFS(m.FS()))
	for i, want := range map[int]string{
		1:  "mlx5_1 [/dev/infiniband/uverbs35 (238:3)] [/dev/infiniband/umad35 (231:35)]",
		11: "mlx5_11 [/dev/infiniband/uverbs11 (231:203)] [/dev/infiniband/umad11 (231:11)]",
	} {
		if d := s.Devices[i]; fmt.Sprint(d.IBName, " ", d.Nodes, d.UMADNodes) != want {
			t.Errorf("got %s %v %v, want %s", d.IBName, d.Nodes, d.UMADNodes, want)
		}
	}
}

func TestACardWithOneLivePortIsUpAndDescribedByThatPort(t *testing.T) {
	m := machine(t, "roce")
	m.NICs[0].Ports[0].State = "2: INIT"
	m.NICs[2].Ports[0].State = "1: DOWN"
	s := scan(t, FromFS(m.FS()))
	if dual := s.Devices[2]; s.Devices[0].Up() || !dual.Up() || dual.Netdev != "ens2d1" || len(dual.UMADNodes) != 2 {
		t.Errorf("got %+v", s.Devices)
	}
}

func TestLinksOutOfTheRootAreNotFollowed(t *testing.T) {
	m := machine(t, "c5n.18xlarge")
	_, outside := onDisk(t, m)
	for _, up := range []string{"", strings.Repeat("../", 30)} {
		h, dir := onDisk(t, m)
		ports := filepath.Join(dir, m.NICs[0].SysPath(), "ports")
		testkit.Must(t, os.RemoveAll(ports))
		testkit.Must(t, os.Symlink(up+filepath.Join(outside, m.NICs[0].SysPath(), "ports"), ports))
		if s := scan(t, h); len(s.Devices) != 0 || len(s.Skipped) != 1 || !strings.Contains(s.Skipped[0].Reason, "escapes") {
			t.Errorf("got %+v", s)
		}
	}
}

// interceptFS lets a test stall or fail the opening of files.
type interceptFS struct {
	fs.ReadLinkFS
	before func(name string) error
}

func (f interceptFS) Open(name string) (fs.File, error) {
	if err := f.before(name); err != nil {
		return nil, err
	}
	return f.ReadLinkFS.Open(name)
}

func TestAnUnreadableVPDIsAWarningAndNotAPass(t *testing.T) {
	for _, cause := range []error{fs.ErrPermission, syscall.EIO} {
		s := scan(t, FromFS(interceptFS{machine(t, "infiniband").FS(), func(name string) error {
			if strings.HasSuffix(name, "/vpd") {
				return cause
			}
			return nil
		}}))
		if len(s.Devices) != 12 || !strings.Contains(s.Devices[0].Warning, "NVLink") {
			t.Errorf("%v: got %+v", cause, s)
		}
	}
}

func TestANameNeverPassesToAnotherDeviceOfTheSameFunction(t *testing.T) {
	m := machine(t, "roce")
	m.NICs[1].Function = m.NICs[0].Function
	h, dir := onDisk(t, m)
	before := scan(t, h).Devices
	testkit.Must(t, simulate.Remove(dir, m.NICs[0]))
	after := scan(t, h)
	if _, found := after.Find(before[0].Name); found || after.Devices[0].Name != before[1].Name || !h.Current(before[1]) {
		t.Errorf("before: %+v\nafter: %+v", before, after.Devices)
	}
}

func TestARoCEFunctionThatLosesItsVerbsDeviceIsExplained(t *testing.T) {
	m := machine(t, "roce")
	h, dir := onDisk(t, m)
	scan(t, h)
	testkit.Must(t, simulate.Remove(dir, m.NICs[0]))
	if s := scan(t, h).Skipped; len(s) != 1 || s[0].Code != UverbsMissing || s[0].Type != RoCE {
		t.Errorf("skipped %+v", s)
	}
}

func TestCountersAreNotReadThroughAContainersSysfs(t *testing.T) {
	m := machine(t, "c5n.18xlarge")
	files := m.FS()
	files[m.NICs[0].SysPath()+"/ports/1/hw_counters/tx_bytes"] = file("42")
	files[m.NICs[0].SysPath()+"/ports/1/hw_counters/rx_bytes"] = file("N/A (no PMA)")
	h := FromFS(files)
	d := scan(t, h).Devices[0]
	want := func(name string) bool {
		return slices.Contains([]string{"tx_bytes", "rx_bytes", "cmds_err", "lifespan"}, name)
	}
	if got := h.Counters(d, want); !slices.Equal(got, []Counter{{"tx_bytes", 1, 42}, {"cmds_err", 0, 0}}) {
		t.Errorf("got %v", got)
	}
	for name := range files {
		if strings.Contains(name, "/ports/1/hw_counters/") {
			delete(files, name)
		}
	}
	if got := h.Counters(d, want); got != nil {
		t.Errorf("read %v from another network namespace", got)
	}
}

func TestCurrentNoticesSwappedNumbersAndSwappedNames(t *testing.T) {
	files := simulate.Machine{NICs: []simulate.NIC{soft("rxe0", "d0", 0), soft("rxe1", "d1", 1)}}.FS()
	d := scan(t, FromFS(files)).Devices[0]
	if !FromFS(files).Current(d) {
		t.Error("an unchanged device is not current")
	}
	for _, nics := range [][]simulate.NIC{
		{soft("rxe0", "d0", 1), soft("rxe1", "d1", 0)},
		{soft("rxe0", "d1", 0), soft("rxe1", "d0", 1)},
		{},
	} {
		if FromFS(simulate.Machine{NICs: nics}.FS()).Current(d) {
			t.Errorf("still current on %+v", nics)
		}
	}
}

func TestCurrentNoticesAnotherFunctionUnderTheSameNameAndNumber(t *testing.T) {
	m := machine(t, "roce")
	d := scan(t, FromFS(m.FS())).Devices[0]
	a, b := &m.NICs[0], &m.NICs[1]
	a.IBName, a.Verbs, b.IBName, b.Verbs = b.IBName, b.Verbs, a.IBName, a.Verbs
	if FromFS(m.FS()).Current(d) {
		t.Errorf("%s is still current", d.Name)
	}
}

var dnsLabel = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)

func TestRandomDamageNeverGivesADeviceAnotherCardsNode(t *testing.T) {
	m := machine(t, "roce")
	own := map[string]string{}
	for _, d := range scan(t, FromFS(m.FS())).Devices {
		own[d.IBName] = d.Nodes[0].String()
	}
	junk := []string{"", "\x00", "-1", "4: ", "99999999999999999999:1", "NaN Gb/sec", "../../..", "/", "\xff\xfe", strings.Repeat("x", 300)}
	for seed := range uint64(150) {
		r, files := rand.New(rand.NewPCG(seed, 0)), m.FS()
		var names []string
		for name := range files {
			names = append(names, name)
		}
		slices.Sort(names)
		for range 1 + r.IntN(6) {
			name := names[r.IntN(len(names))]
			if old := files[name]; old == nil || r.IntN(3) == 0 {
				delete(files, name)
			} else {
				files[name] = &fstest.MapFile{Mode: old.Mode, Data: []byte(junk[r.IntN(len(junk))])}
			}
		}
		s, seen := scan(t, FromFS(files)), map[string]bool{}
		for _, d := range s.Devices {
			if !dnsLabel.MatchString(d.Name) || seen[d.Name] || d.Nodes[0].String() != own[d.IBName] {
				t.Fatalf("seed %d: bad device %+v", seed, d)
			}
			seen[d.Name] = true
		}
	}
}

func TestLabelsAreValidAndDistinct(t *testing.T) {
	r, from := rand.New(rand.NewPCG(1, 2)), map[string]string{}
	for range 5000 {
		s := "netdev-" + strings.Repeat("a", 54*r.IntN(2))
		for range r.IntN(5) {
			s += string([]rune("aA0-._é ")[r.IntN(8)])
		}
		got := label(s)
		if earlier, clash := from[got]; !dnsLabel.MatchString(got) || clash && earlier != s {
			t.Fatalf("label(%q) = %q, as for %q", s, got, earlier)
		}
		from[got] = s
	}
}
