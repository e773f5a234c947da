package device

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

func withNeuron(h *Host) *Host {
	h.IncludeNeuron()
	return h
}

func TestGroupIDsHoldForAnyEFAsThatAreAttached(t *testing.T) {
	m := machine(t, "trn1.32xlarge")
	m.Others = append(m.Others, m.NICs[0].Function)
	m.NICs = m.NICs[1:2]
	h, _ := onDisk(t, m)
	s := scan(t, withNeuron(h))
	want := Groups{"0000:10:1a.0", "88a3c6ad1661fe1d", "86c451036f622685", "fb838249c99a6341"}
	for _, name := range []string{"pci-0000-10-1a-0", "neuron-0", "neuron-1"} {
		if d, _ := s.Find(name); d.Groups != want {
			t.Errorf("%s has %+v, want %+v", name, d.Groups, want)
		}
	}
	if last, _ := s.Find("neuron-12"); s.Skipped[0].Groups != last.Groups || last.Groups.Of1 != "0000:10:19.0" {
		t.Errorf("the broken EFA has %+v, and its Neuron device %+v", s.Skipped[0].Groups, last.Groups)
	}
}

func TestAnUnknownInstanceTypeIsServedWithoutGroupIDs(t *testing.T) {
	for _, name := range []string{"", "trn1.2xlarge", "trn1.32xl", "trn9.48xlarge"} {
		m := machine(t, "trn1.32xlarge")
		m.Name = name
		s := scan(t, withNeuron(FromFS(m.FS())))
		if len(s.Devices) != 24 {
			t.Errorf("%q has %d devices", name, len(s.Devices))
		}
		for _, d := range s.Devices {
			if d.Groups != (Groups{}) || d.Warning != "" {
				t.Errorf("%q has %+v", name, d)
			}
		}
	}
}

func TestTheFabricIsTheSameWithAndWithoutNeuronDevices(t *testing.T) {
	m := machine(t, "trn2.48xlarge")
	m.Neurons--
	plain, whole := scan(t, FromFS(m.FS())), scan(t, withNeuron(FromFS(m.FS())))
	if len(plain.Devices) != 16 || len(whole.Devices) != 31 || len(whole.Skipped) != 1 || !reflect.DeepEqual(whole.Fabric(), plain) {
		t.Errorf("without them the host is %+v, and with them %+v", plain, whole)
	}
}

func TestANeuronDeviceThatCannotBeHadIsNamedWithItsReason(t *testing.T) {
	const class, function = "sys/class/neuron_device/", "sys/devices/pci0000:00/0000:00:1f.0/"
	for name, c := range map[string]struct {
		damage func(fstest.MapFS)
		want   string
	}{
		"a file in the class": {func(f fstest.MapFS) { f[class+"server_id"] = file("1") }, "neuron-0 /dev/neuron0 (243:0)"},
		"no module":           {func(f fstest.MapFS) { delete(f, class+"neuron0") }, "neuron-0 driver-not-bound"},
		"no node":             {func(f fstest.MapFS) { delete(f, "dev/neuron0") }, "neuron-0 device-node-missing"},
		"an old node":         {func(f fstest.MapFS) { f["dev/neuron0"] = file("240:0") }, "neuron-0 device-node-mismatch"},
		"no numbers":          {func(f fstest.MapFS) { f["sys/devices/virtual/neuron_device/neuron0/dev"] = file("") }, "neuron-0 device-unreadable"},
		"passed through": {func(f fstest.MapFS) {
			delete(f, class+"neuron0")
			f[function+"driver"] = link("../../../bus/pci/drivers/vfio-pci")
		}, ""},
	} {
		root := machine(t, "inf1.2xlarge").FS()
		c.damage(root)
		s := scan(t, withNeuron(FromFS(root)))
		var got []string
		for _, d := range s.Devices {
			got = append(got, fmt.Sprint(d.Name, " ", d.Nodes[0]))
		}
		for _, d := range s.Skipped {
			got = append(got, fmt.Sprint(d.Name, " ", d.Code))
		}
		if strings.Join(got, "; ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestWatchFollowsTheNeuronModule(t *testing.T) {
	h, dir := onDisk(t, machine(t, "inf1.2xlarge"))
	await := watch(t, withNeuron(h))
	await("the device", settledWith(1))
	old := scan(t, h).Devices[0]
	if !h.Current(old) {
		t.Error("an unchanged device is not current")
	}
	testkit.Must(t, simulate.RemoveNeuron(dir, 0))
	await("the loss", func(s Snapshot) bool { return len(s.Skipped) == 1 && s.Skipped[0].Code == DriverNotBound })
	testkit.Must(t, simulate.AddNeuron(dir, 0, 240))
	await("the new major", func(s Snapshot) bool { return len(s.Devices) == 1 && s.Devices[0].Nodes[0].Major == 240 })
	if h.Current(old) {
		t.Error("a device with the old major is current")
	}
}
