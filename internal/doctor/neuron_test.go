package doctor

import (
	"testing"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/simulate"
)

func TestNeuronDevicesNeitherMakeUpForAnEFANorFailTheFabric(t *testing.T) {
	m, _ := simulate.Lookup("trn1.32xlarge")
	m.Neurons--
	host := device.FromFS(m.FS())
	host.IncludeNeuron()
	s, err := host.Scan()
	if err != nil {
		t.Fatal(err)
	}
	if got := Hardware(s, Expectation{Devices: 8}); len(got) > 0 {
		t.Errorf("with all its EFAs, the node has the findings %+v", got)
	}
	if got := Hardware(s, Expectation{Devices: 9}); len(got) != 1 || got[0].Message != "8 of 9 expected devices are usable" {
		t.Errorf("with an EFA too few, the node has the findings %+v", got)
	}
}
