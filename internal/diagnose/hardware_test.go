package diagnose

import (
	"testing"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/finding"
	"github.com/fabricwire/fabricwire/internal/simulate"
)

func TestHealthyMachinesYieldNoWarningOrError(t *testing.T) {
	for _, name := range simulate.Names() {
		m, _ := simulate.Lookup(name)
		s, err := device.FromFS(m.FS()).Scan()
		if err != nil {
			t.Fatal(err)
		}
		for _, f := range append(Hardware(s, Expectation{Devices: len(s.Devices), InstanceType: name}), Host(m.FS(), s)...) {
			if f.Severity != finding.Info {
				t.Errorf("%s: %+v", name, f)
			}
		}
	}
}
