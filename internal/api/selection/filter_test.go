package selection

import (
	"slices"
	"testing"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/simulate"
)

func filterOf(t *testing.T, include, exclude string) (f Filter) {
	t.Helper()
	for selector, text := range map[*Selector]string{&f.Include: include, &f.Exclude: exclude} {
		if err := selector.Set(text); err != nil {
			t.Fatal(err)
		}
	}
	return f
}

func TestAFaultNeitherHidesACardNorAdoptsOne(t *testing.T) {
	machine, _ := simulate.Lookup("roce")
	dir := t.TempDir()
	if err := machine.Write(dir); err != nil {
		t.Fatal(err)
	}
	filter := filterOf(t, "ibName=mlx5_*", "netdev=ens1f1*")
	host, err := device.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	filter.Apply(host)
	expect := func(devices int, want ...device.SkipCode) {
		t.Helper()
		s, err := host.Scan()
		var got []device.SkipCode
		for _, skipped := range s.Skipped {
			got = append(got, skipped.Code)
		}
		if err != nil || len(s.Devices) != devices || !slices.Equal(got, want) {
			t.Fatalf("got %d devices and %v (%v), want %d and %v", len(s.Devices), got, err, devices, want)
		}
	}
	expect(1, device.Excluded, device.Excluded)
	for _, nic := range machine.NICs {
		if err := simulate.Remove(dir, nic); err != nil {
			t.Fatal(err)
		}
	}
	expect(0, device.UverbsMissing, device.Excluded, device.Excluded)
}

func TestOnlyWhatACardShowsExcludesIt(t *testing.T) {
	down := virtual
	down.Ports, down.RateGbps, down.PKeys = []device.Port{{State: "DOWN"}}, 10, nil
	unbound := device.Device{Type: device.InfiniBand, PCI: virtual.PCI}
	for _, c := range []struct {
		card             device.Device
		include, exclude string
		want             bool
	}{
		{virtual, "type=infiniband", "pciFunction=virtual", true},
		{virtual, "ibPKeys=0x8001", "", true},
		{down, "ibPKeys=0x8001,rateGbps=400", "rateGbps=10", false},
		{down, "ibName=mlx5_0", "", true},
		{unbound, "ibName=mlx5_0", "ibName=*", false},
		{unbound, "ibName=mlx5_0,numaNode=0", "", true},
		{device.Device{Type: device.Neuron}, "type=efa", "", false},
	} {
		if got := filterOf(t, c.include, c.exclude).Excludes(c.card); got != c.want {
			t.Errorf("include %q, exclude %q: got %v for %+v", c.include, c.exclude, got, c.card)
		}
	}
}
