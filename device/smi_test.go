package device

import (
	"maps"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"
)

// A ConnectX-8 can have a second verbs device on its PCI function, which only
// carries subnet management: it has umad nodes, and never a uverbs node.
func TestAManagementSubDeviceChangesNothing(t *testing.T) {
	m := machine(t, "infiniband")
	want := scan(t, FromFS(m.FS()))

	smi := m.NICs[0]
	smi.IBName, smi.Verbs = "smi1", 50
	m.NICs = append(m.NICs, smi)
	files := m.FS()
	maps.DeleteFunc(files, func(name string, _ *fstest.MapFile) bool { return strings.Contains(name, "uverbs50") })
	if got := scan(t, FromFS(files)); !reflect.DeepEqual(got, want) {
		t.Errorf("the first device is %s, want %s; skipped are %+v, want %+v", got.Devices[0].Name, want.Devices[0].Name, got.Skipped, want.Skipped)
	}
}
