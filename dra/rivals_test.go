package dra

import (
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

func (r *rig) listen(socket string) {
	r.t.Helper()
	testkit.Must(r.t, os.MkdirAll(filepath.Dir(filepath.Join(r.dir, socket)), 0o755))
	listener, err := net.Listen("unix", filepath.Join(r.dir, socket))
	testkit.Must(r.t, err)
	r.t.Cleanup(func() { _ = listener.Close() })
}

func TestClaimIsRefusedFromTheMomentThatARivalListens(t *testing.T) {
	r := newRig(t)
	before := r.claim("before", "a=pci-0000-10-1b-0")
	r.names(before, "")
	r.listen("device-plugins/aws-efa-device-plugin.sock")
	answers := r.ask(before, r.claim("after", "a=pci-0000-20-1b-0"))
	if answers[0].GetError() != "" || !strings.Contains(answers[1].GetError(), "AWS's EFA device plugin") {
		t.Errorf("a claim in use got %q, and a new one %q", answers[0].GetError(), answers[1].GetError())
	}
}

func TestRetiringDriverTakesNoClaimAndStopsWithItsLast(t *testing.T) {
	r := newRig(t)
	held := r.claim("held", "a=pci-0000-10-1b-0")
	r.names(held, "")
	r.restartWith(func(o *Options) { o.Retire = true })
	testkit.Eventually(t, "the driver to serve", r.serving.Load)
	answers := r.ask(held, r.claim("new", "a=pci-0000-20-1b-0"))
	if answers[0].GetError() != "" || !strings.Contains(answers[1].GetError(), "device plugin API") {
		t.Errorf("a claim in use got %q, and a new one %q", answers[0].GetError(), answers[1].GetError())
	}
	r.unprepare(held)
	testkit.Eventually(t, "the driver to stop", func() bool { return r.ctx.Err() != nil })
}

func TestDriverGivesUpDRANETsNameWhenThatReturns(t *testing.T) {
	r := newRig(t)
	r.halt()
	options := r.options
	options.DriverName = "dra.net"
	d, err := Start(t.Context(), options)
	testkit.Must(t, err)
	r.listen("plugins_registry/dra.net-reg.sock")
	testkit.Eventually(t, "the driver to stop", func() bool {
		d.agent.Inventory.Changed.Fire()
		return d.ctx.Err() != nil
	})
	if err := d.Wait(); err == nil || !strings.Contains(err.Error(), "DRANET") {
		t.Errorf("it stopped with %v", err)
	}
}

func TestOnlyEFAsGetDRANETsAttributes(t *testing.T) {
	for machine, want := range map[string]string{
		"p4d.24xlarge": `{"numaNode":{"int":0},"pciAddress":{"string":"0000:10:1b.0"},"pciDevice":{"string":"Elastic Fabric Adapter (EFA)"},` +
			`"pciSubsystem":{"string":"efa0"},"pciVendor":{"string":"Amazon.com, Inc."},"rdma":{"bool":true},"rdmaDevice":{"string":"rdmap16s27"}}`,
		"infiniband": `{}`,
	} {
		m, err := simulate.Lookup(machine)
		testkit.Must(t, err)
		host, err := device.FromFS(m.FS()).Scan()
		testkit.Must(t, err)
		states := []health.State{{Device: host.Devices[0]}}
		pool := buildSlices(states, true)
		addDRANETAttributes(pool, states)
		theirs := attributes{}
		for name, value := range pool[0].Devices[0].Attributes {
			if domain := "dra.net/"; strings.HasPrefix(string(name), domain) {
				theirs[name[len(domain):]] = value
			}
		}
		if got, _ := json.Marshal(theirs); string(got) != want {
			t.Errorf("%s has %s", machine, got)
		}
	}
}
