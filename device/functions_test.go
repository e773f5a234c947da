package device

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"testing"
	"testing/fstest"
)

func TestAVirtualFunctionKeepsItsInterfaceWhileAPodHasIt(t *testing.T) {
	m := machine(t, "sriov")
	files := m.FS()
	h := FromFS(files)
	expect := func() {
		t.Helper()
		d := scan(t, h).Devices[6]
		if got := fmt.Sprint(d.Function, " ", d.Parent, " ", d.ParentNetdev, " ", d.Netdev); got != "virtual 0000:af:00.0 ens2 ens2v0" {
			t.Errorf("got %s", got)
		}
	}
	// In switchdev mode the parent has its representors beside its own interface.
	function := path.Dir(path.Dir(m.NICs[6].SysPath()))
	files[path.Dir(function)+"/0000:af:00.0/net/a0/phys_port_name"] = file("pf0vf0")
	expect()
	delete(files, function+"/net/ens2v0")
	files[function+"/net"] = &fstest.MapFile{Mode: fs.ModeDir}
	files[m.NICs[6].SysPath()+"/ports/1/gid_attrs/ndevs/0"] = file("net1")
	expect()
}

func TestPartitionKeysAreReadAcrossHoles(t *testing.T) {
	m := machine(t, "sriov")
	m.NICs[0].Ports[0].PKeys = []string{"0xffff", "0x0000", "0x8000", "0x8012"}
	d := scan(t, FromFS(m.FS())).Devices[0]
	if d.Subnet != "fe80:0000:0000:0000" || !slices.Equal(d.PKeys, []string{"0x8012", "0xffff"}) {
		t.Errorf("got subnet %q and keys %q", d.Subnet, d.PKeys)
	}
}
