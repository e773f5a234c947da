package dra

import (
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/node"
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
		pool := buildSlices(cardsOf(states), sliceForm{dranetAttributes: true})
		theirs := api.Attributes{}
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

func TestDriverGivesUpDRANETsNameWhenThatReturns(t *testing.T) {
	r := newRig(t)
	r.restartWith(func(c *node.Config) { c.DriverName = api.DRANETDriver })
	r.halt()
	plugin, err := node.Start(t.Context(), r.config("tuned"), New)
	testkit.Must(t, err)
	testkit.Eventually(t, "the driver's socket", func() bool { return exists(r.layout.serviceSocket()) })
	r.listen("plugins_registry/dra.net-reg.sock")
	if err := plugin.Wait(); err == nil || !strings.Contains(err.Error(), "DRANET") {
		t.Errorf("it stopped with %v", err)
	}
}
